//! SASL's DIGEST-MD5 (RFC 2831) with the `auth` quality of protection, as the JDK speaks it.
//!
//! Hadoop, Celeborn and Spark wrap the same three messages in different frames:
//!
//! | Message | Server | Client |
//! |---|---|---|
//! | challenge | [`DigestServer::challenge`] | |
//! | response | | [`DigestClient::respond`] |
//! | proof | [`DigestServer::read_response`], then [`Claim::verify`] | [`ExpectedProof::verify`] |

mod directives;
#[cfg(test)]
mod tests;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use directives::{Directives, quoted};

pub const MECHANISM: &str = "DIGEST-MD5";
/// The realm and server name of all three peers.
pub const REALM: &str = "default";
/// The service that Hadoop names in its digest URI.
pub const HADOOP_SERVICE: &str = "";
/// Celeborn and Spark pass the JDK a null service, which it prints.
pub const NULL_SERVICE: &str = "null";

/// Random bytes, fresh for each exchange, from a cryptographic source.
pub type Nonce = [u8; 24];

const FIRST_USE: &str = "00000001";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SaslError {
    #[error("malformed DIGEST-MD5 message: {0}")]
    Malformed(&'static str),
    #[error("the DIGEST-MD5 message has no `{0}`")]
    Missing(&'static str),
    #[error("the DIGEST-MD5 message has an unexpected `{0}`")]
    Unexpected(&'static str),
    #[error("the peer wants SASL integrity or privacy, and only authentication is supported")]
    UnsupportedProtection,
    #[error("the peer does not know the password")]
    WrongPassword,
}

/// Binary names and secrets enter the exchange as base64.
pub fn to_text(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// The server's side of one exchange.
pub struct DigestServer {
    uri: String,
    nonce: String,
}

impl DigestServer {
    pub fn new(service: &str, nonce: Nonce) -> Self {
        Self { uri: format!("{service}/{REALM}"), nonce: to_text(&nonce) }
    }

    pub fn challenge(&self) -> Vec<u8> {
        let nonce = &self.nonce;
        format!(r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#)
            .into_bytes()
    }

    pub fn read_response(self, response: &[u8]) -> Result<Claim, SaslError> {
        let response = Directives::parse(response)?;
        if response.get("qop").is_some_and(|protection| protection != "auth") {
            return Err(SaslError::UnsupportedProtection);
        }
        for (name, expected) in
            [("realm", REALM), ("nonce", &self.nonce), ("nc", FIRST_USE), ("digest-uri", &self.uri)]
        {
            if response.require(name)? != expected {
                return Err(SaslError::Unexpected(name));
            }
        }
        let session = Session {
            user: response.require("username")?.to_owned(),
            realm: REALM.to_owned(),
            server_nonce: self.nonce,
            client_nonce: response.require("cnonce")?.to_owned(),
            uri: self.uri,
        };
        Ok(Claim { session, digest: response.require("response")?.to_owned() })
    }
}

/// Who a client says it is. Nothing is proven until [`Claim::verify`] succeeds.
pub struct Claim {
    session: Session,
    digest: String,
}

impl Claim {
    pub fn user(&self) -> &str {
        &self.session.user
    }

    /// The user name with [`to_text`] undone. Spark breaks long names into lines.
    pub fn user_bytes(&self) -> Result<Vec<u8>, SaslError> {
        BASE64_STANDARD
            .decode(self.user().replace('\n', ""))
            .map_err(|_| SaslError::Unexpected("username"))
    }

    /// Returns the server's proof, without which the JDK's client aborts.
    pub fn verify(self, password: &str) -> Result<Vec<u8>, SaslError> {
        compare(&self.digest, &self.session.client_digest(password))?;
        Ok(format!("rspauth={}", self.session.server_digest(password)).into_bytes())
    }
}

/// The client's side of one exchange.
pub struct DigestClient<'a> {
    pub service: &'a str,
    pub user: &'a str,
    pub password: &'a str,
    pub nonce: Nonce,
}

impl DigestClient<'_> {
    pub fn respond(self, challenge: &[u8]) -> Result<(Vec<u8>, ExpectedProof), SaslError> {
        let challenge = Directives::parse(challenge)?;
        let offered = challenge.get("qop").unwrap_or("auth");
        if !offered.split(',').any(|protection| protection.trim() == "auth") {
            return Err(SaslError::UnsupportedProtection);
        }
        let session = Session {
            user: self.user.to_owned(),
            realm: challenge.get("realm").unwrap_or(REALM).to_owned(),
            server_nonce: challenge.require("nonce")?.to_owned(),
            client_nonce: to_text(&self.nonce),
            uri: format!("{}/{REALM}", self.service),
        };
        let response = format!(
            "charset=utf-8,username={},realm={},nonce={},nc={FIRST_USE},cnonce={},digest-uri={},\
             response={},qop=auth",
            quoted(&session.user),
            quoted(&session.realm),
            quoted(&session.server_nonce),
            quoted(&session.client_nonce),
            quoted(&session.uri),
            session.client_digest(self.password),
        );
        Ok((response.into_bytes(), ExpectedProof(session.server_digest(self.password))))
    }
}

/// What a server that knows the password will send last.
pub struct ExpectedProof(String);

impl ExpectedProof {
    pub fn verify(self, proof: &[u8]) -> Result<(), SaslError> {
        compare(Directives::parse(proof)?.require("rspauth")?, &self.0)
    }
}

/// Everything but the password that goes into the two digests.
struct Session {
    user: String,
    realm: String,
    server_nonce: String,
    client_nonce: String,
    uri: String,
}

impl Session {
    fn client_digest(&self, password: &str) -> String {
        self.digest("AUTHENTICATE", password)
    }

    fn server_digest(&self, password: &str) -> String {
        self.digest("", password)
    }

    fn digest(&self, verb: &str, password: &str) -> String {
        let Self { user, realm, server_nonce, client_nonce, uri } = self;
        let nonces = format!(":{server_nonce}:{client_nonce}");
        let secret = Md5::digest(format!("{user}:{realm}:{password}"));
        let key = md5_hex([&secret[..], nonces.as_bytes()].concat());
        let action = md5_hex(format!("{verb}:{uri}"));
        md5_hex(format!("{key}:{server_nonce}:{FIRST_USE}:{client_nonce}:auth:{action}"))
    }
}

fn md5_hex(input: impl AsRef<[u8]>) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(input).into()))
}

fn compare(received: &str, expected: &str) -> Result<(), SaslError> {
    let equal = bool::from(received.as_bytes().ct_eq(expected.as_bytes()));
    equal.then_some(()).ok_or(SaslError::WrongPassword)
}
