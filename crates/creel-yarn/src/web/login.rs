//! SPNEGO in front of a web port, as Hadoop's `AuthenticationFilter` does it.

use std::error::Error;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, COOKIE, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use creel_linux::gssapi::{self, Keytab};
use creel_linux::kerberos;
use creel_linux::machine::epoch_ms;
use creel_model::settings::keys::security::Authentication;
use creel_model::settings::keys::web::{self as keys, Scheme};
use creel_model::{SettingError, Settings};
use creel_net::Identity;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::HttpError;
use super::cookie::{self, CookieSigner, Session};
use crate::security::NameRules;

const NEGOTIATE: &str = "Negotiate";
/// Each reads the keytab, so a crowd of visitors or a hung disk holds no more threads than this.
const MAX_CHECKS: usize = 2;

pub struct Login {
    /// A principal of `*` stands for any in the file.
    pub keytab: Keytab,
    /// What is wrong with the file of the cookies' secret.
    pub warning: Option<String>,
    names: NameRules,
    open_paths: Vec<String>,
    signer: CookieSigner,
    cookie_attributes: String,
    validity: Duration,
    idle_limit: Option<Duration>,
    checks: Arc<Semaphore>,
}

impl Login {
    /// `None` unless the settings ask for it. It reads the cookies' secret, with this thread's rights.
    pub fn from_settings(
        settings: &Settings,
        host: impl FnOnce() -> String,
    ) -> Result<Option<Self>, SettingError> {
        if settings.get(&keys::AUTHENTICATION)? == Authentication::Simple {
            return Ok(None);
        }
        let principal = kerberos::with_host(&settings.require(&keys::PRINCIPAL)?, host);
        let keytab = Keytab { principal, path: settings.require(&keys::KEYTAB)? };
        let (signer, warning) = match settings.get(&keys::COOKIE_SECRET_FILE)? {
            Some(file) => signer_from(&file),
            None => (CookieSigner::random(), None),
        };
        let domain = settings.get(&keys::COOKIE_DOMAIN)?.map(|it| format!("; Domain={it}"));
        let secure = if settings.get(&keys::POLICY)? == Scheme::Https { "; Secure" } else { "" };
        let idle_seconds = u64::try_from(settings.get(&keys::COOKIE_IDLE_SECONDS)?).ok();
        Ok(Some(Self {
            keytab,
            warning,
            names: NameRules::from_settings(settings)?,
            open_paths: settings.get(&keys::OPEN_PATHS)?,
            signer,
            cookie_attributes: format!("Path=/{}{secure}; HttpOnly", domain.unwrap_or_default()),
            validity: settings.get(&keys::COOKIE_VALIDITY)?.0,
            idle_limit: idle_seconds.filter(|it| *it > 0).map(Duration::from_secs),
            checks: Arc::new(Semaphore::new(MAX_CHECKS)),
        }))
    }

    /// Stands before all of `routes`, which find the visitor's [`Identity`] in each request's
    /// extensions.
    pub fn guard(self: Arc<Self>, routes: Router) -> Router {
        // Around the router, and not around each route, which would multiply its memory.
        let routes = Router::new().fallback_service(routes.with_state::<()>(()));
        routes.layer(middleware::from_fn_with_state(self, admit))
    }

    fn session_in(&self, headers: &HeaderMap) -> Option<Session> {
        let mut cookies = headers.get_all(COOKIE).iter();
        cookies.find_map(|it| self.signer.find(str::from_utf8(it.as_bytes()).ok()?, epoch_ms()))
    }

    /// Also returns the token that proves the node to the visitor.
    async fn log_in(self: Arc<Self>, token: &str) -> Result<(Session, Vec<u8>), HttpError> {
        let refused = |why: String| HttpError::Forbidden(format!("the login failed: {why}"));
        let token = BASE64_STANDARD.decode(token).map_err(|error| refused(error.to_string()))?;
        let turn = self.checks.clone().acquire_owned().await;
        let check = move || -> Result<_, Box<dyn Error + Send + Sync>> {
            let _turn = turn;
            let gssapi::Accepted { principal, reply } =
                gssapi::accept(&self.keytab.path, self.keytab.server(), &token)?;
            let user = self.names.user_of(&principal, &gssapi::default_realm()?)?;
            let expires_ms = after(self.validity);
            Ok((Session { user, principal, expires_ms, idle_until_ms: None }, reply))
        };
        let checked = spawn_blocking(check).await.map_err(|error| refused(error.to_string()))?;
        checked.map_err(|error| refused(error.to_string()))
    }

    fn cookie_for(&self, mut session: Session) -> Option<HeaderValue> {
        session.idle_until_ms = self.idle_limit.map(after);
        let (value, attributes) = (self.signer.sign(&session)?, &self.cookie_attributes);
        format!("{}={value}; {attributes}", cookie::NAME).try_into().ok()
    }
}

async fn admit(
    State(login): State<Arc<Login>>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    // Whoever can read the cookies' secret can make any cookie, so a change needs a ticket.
    let cookie = login.session_in(request.headers()).filter(|_| request.method().is_safe());
    let (session, proof) = if let Some(session) = cookie {
        (session, None)
    } else if let Some(token) = token_in(request.headers()) {
        let (session, proof) = login.clone().log_in(&token).await?;
        (session, Some(proof))
    } else if login.open_paths.iter().any(|open| open == request.uri().path()) {
        request.extensions_mut().insert(Identity::Unauthenticated);
        return Ok(next.run(request).await);
    } else {
        let challenge = [(WWW_AUTHENTICATE, NEGOTIATE)];
        let text = "This page needs a Kerberos ticket.\n";
        return Ok((StatusCode::UNAUTHORIZED, challenge, text).into_response());
    };
    request.extensions_mut().insert(Identity::User(session.user.clone()));
    // Hadoop's clients log in with OPTIONS, and then send only the cookie.
    let mut response = match request.method() == Method::OPTIONS {
        true => Response::default(),
        false => next.run(request).await,
    };
    let headers = response.headers_mut();
    if proof.is_some() || login.idle_limit.is_some() {
        headers.extend(login.cookie_for(session).map(|cookie| (SET_COOKIE, cookie)));
    }
    if let Some(proof) = proof.filter(|proof| !proof.is_empty()) {
        let answer = format!("{NEGOTIATE} {}", BASE64_STANDARD.encode(proof));
        headers.insert(WWW_AUTHENTICATE, answer.try_into().expect("base64 fits in a header"));
    }
    Ok(response)
}

fn token_in(headers: &HeaderMap) -> Option<String> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case(NEGOTIATE).then(|| token.trim().to_owned())
}

fn after(duration: Duration) -> u64 {
    epoch_ms().saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX))
}

/// As in Hadoop, a random secret stands in for one that cannot be had.
fn signer_from(file: &Path) -> (CookieSigner, Option<String>) {
    let (key, name) = (keys::COOKIE_SECRET_FILE.key(), file.display());
    let lack = match fs::read(file) {
        Ok(secret) if secret.is_empty() => "it is empty".to_owned(),
        Ok(secret) => {
            let is_public = file.metadata().is_ok_and(|found| found.mode() & 0o004 != 0);
            let warning = format!(
                "any job can read {name} ({key}), and so visit as any user; run `chmod o-r {name}`"
            );
            return (CookieSigner::new(&secret), is_public.then_some(warning));
        }
        Err(error) => error.to_string(),
    };
    let warning =
        format!("cannot use {name} ({key}), so other daemons' cookies do not count: {lack}");
    (CookieSigner::random(), Some(warning))
}
