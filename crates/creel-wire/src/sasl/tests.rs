use proptest::prelude::*;

use super::*;

fn server() -> DigestServer {
    DigestServer::new(HADOOP_SERVICE, [1; 24])
}

fn client<'a>(user: &'a str, password: &'a str) -> DigestClient<'a> {
    DigestClient { service: HADOOP_SERVICE, user, password, nonce: [2; 24] }
}

#[test]
fn a_response_from_hadoops_java_client_is_accepted_and_answered() {
    let server = DigestServer { nonce: "abcdefgh12345678".to_owned(), ..server() };
    let response = "charset=utf-8,\
        username=\"Cg0KCQgBEIDQlf+8MRABEg8KCWxvY2FsaG9zdBCO4wIaBWFsaWNlIMef/////////wE=\",\
        realm=\"default\",nonce=\"abcdefgh12345678\",nc=00000001,\
        cnonce=\"gJYjyR6g+IwlVg5pyv6QJyze7lZg4YrQPncUdlvM\",digest-uri=\"/default\",\
        maxbuf=65536,response=25266f8cc44e92b0e9e360352acfa9d3,qop=auth";
    let password = to_text(&Vec::from_iter(0..20));
    let proof = server.read_response(response.as_bytes()).unwrap().verify(&password).unwrap();
    assert_eq!(proof, b"rspauth=73382e57611710c458a7a69ae141e49f");
}

#[test]
fn a_wrong_password_fails_on_either_side() {
    let (response, expected) = client("alice", "guess").respond(&server().challenge()).unwrap();
    let claim = server().read_response(&response).unwrap();
    assert_eq!(claim.verify("secret"), Err(SaslError::WrongPassword));
    let guessed = b"rspauth=73382e57611710c458a7a69ae141e49f";
    assert_eq!(expected.verify(guessed), Err(SaslError::WrongPassword));
}

#[test]
fn a_response_cannot_be_replayed_in_another_exchange() {
    let (response, _) = client("alice", "secret").respond(&server().challenge()).unwrap();
    let replayed = DigestServer::new(HADOOP_SERVICE, [3; 24]).read_response(&response);
    assert_eq!(replayed.err(), Some(SaslError::Unexpected("nonce")));
}

#[test]
fn a_server_that_insists_on_privacy_is_named_as_unsupported() {
    let refused = client("alice", "secret").respond(br#"nonce="n",qop="auth-conf,auth-int""#);
    assert_eq!(refused.err(), Some(SaslError::UnsupportedProtection));
}

proptest! {
    #[test]
    fn both_sides_agree_on_any_login(user: String, password: String) {
        let (response, expected) = client(&user, &password).respond(&server().challenge()).unwrap();
        let claim = server().read_response(&response).unwrap();
        prop_assert_eq!(claim.user(), &user);
        prop_assert_eq!(expected.verify(&claim.verify(&password).unwrap()), Ok(()));
    }

    #[test]
    fn noise_is_refused(noise in r#"[a-z=,"\\ é]{0,60}"#) {
        prop_assert!(server().read_response(noise.as_bytes()).is_err());
    }
}
