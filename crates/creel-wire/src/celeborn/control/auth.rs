//! The messages that authenticate a connection, and those that spread an application's secret.
//!
//! Those that open a connection travel without an envelope, on control and data ports alike.

use bytes::Bytes;
use prost::{Enumeration, Message};

super::numbered! {
    SaslRequest = 71,
    AuthenticationInitiation = 72 => AuthenticationInitiationResponse,
    AuthenticationInitiationResponse = 73,
    RegisterApplication = 74 => RegisterApplicationResponse,
    RegisterApplicationResponse = 75,
    ApplicationSecret = 78,
    ApplicationSecretRequest = 79 => ApplicationSecret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum AuthType {
    Undefined = 0,
    /// The step before an application registers its secret.
    Client = 1,
    /// The proof of a registered secret.
    Connection = 2,
}

/// Its answer is the next SASL token, as bare bytes.
#[derive(Clone, PartialEq, Message)]
pub struct SaslRequest {
    #[prost(enumeration = "AuthType", tag = "2")]
    pub auth_type: i32,
    #[prost(bytes = "bytes", tag = "3")]
    pub token: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct AuthenticationInitiation {}

#[derive(Clone, PartialEq, Message)]
pub struct AuthenticationInitiationResponse {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(bool, tag = "2")]
    pub auth_enabled: bool,
    #[prost(message, repeated, tag = "3")]
    pub mechanisms: Vec<SaslMechanism>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SaslMechanism {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(enumeration = "AuthType", repeated, tag = "2")]
    pub auth_types: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegisterApplication {
    #[prost(string, tag = "1")]
    pub application_id: String,
    #[prost(string, tag = "2")]
    pub secret: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegisterApplicationResponse {
    #[prost(bool, tag = "1")]
    pub success: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct ApplicationSecret {
    #[prost(string, tag = "1")]
    pub application_id: String,
    #[prost(string, tag = "2")]
    pub secret: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ApplicationSecretRequest {
    #[prost(string, tag = "1")]
    pub application_id: String,
}
