//! What wraps a message on a control port: Java's `RequestMessage`, around an object stream.

use std::iter::successors;

use bytes::{Buf, BufMut, Bytes};

use super::ControlError;
use crate::celeborn::data::RpcBody;
use crate::java::{self, Class, Field, Object};

pub const MASTER_ENDPOINT: &str = "MasterEndpoint";
pub const MASTER_INTERNAL_ENDPOINT: &str = "MasterInternalEndpoint";
pub const WORKER_ENDPOINT: &str = "WorkerEndpoint";

const TRANSPORT_MESSAGE: Class = Class {
    name: "org.apache.celeborn.common.network.protocol.TransportMessage",
    serial_version: -3_259_000_920_699_629_773,
};
const BOOLEAN: Class =
    Class { name: "java.lang.Boolean", serial_version: -3_665_804_199_014_368_530 };
const CHECK_EXISTENCE: &str =
    "org.apache.celeborn.common.rpc.netty.RpcEndpointVerifier$CheckExistence";
const RPC_FAILURE: Class = Class {
    name: "org.apache.celeborn.common.rpc.netty.RpcFailure",
    serial_version: 2_793_139_166_962_436_434,
};
const NOT_LEADER: Class = Class {
    name: "org.apache.celeborn.common.client.MasterNotLeaderException",
    serial_version: -2_552_475_565_785_098_271,
};
/// What `MasterNotLeaderException` holds in place of an address during an election.
const NO_LEADER: &str = "leader is not present";
/// Opens content that is not a Java stream, as the C++ client sends it.
const LANGUAGE_NEUTRAL: u8 = 0xFF;
/// How many links of an exception's chain of causes are followed.
const MAX_CAUSES: usize = 8;

/// The body of a request frame.
#[derive(Debug, PartialEq)]
pub enum Call {
    /// Java asks this before its first message to an endpoint.
    CheckExistence {
        endpoint: String,
    },
    Message {
        endpoint: String,
        body: RpcBody,
    },
}

impl Call {
    pub fn decode(mut bytes: Bytes) -> Result<Self, ControlError> {
        let endpoint = take_addressing(&mut bytes).ok_or(ControlError::Envelope)?;
        if bytes.first() == Some(&LANGUAGE_NEUTRAL) {
            let body = RpcBody::decode(bytes.slice(1..)).map_err(|_| ControlError::Envelope)?;
            return Ok(Self::Message { endpoint, body });
        }
        let graph = java::read(bytes)?;
        let content = graph.root().ok_or_else(no_object)?;
        match content.text("name") {
            Some(name) if content.class_name() == CHECK_EXISTENCE => {
                Ok(Self::CheckExistence { endpoint: name.to_owned() })
            }
            _ => Ok(Self::Message { endpoint, body: transport_message(content)? }),
        }
    }
}

/// Names neither sender nor receiver: Java then takes the sender from the socket.
pub fn encode_call(endpoint: &'static str, body: &RpcBody) -> Bytes {
    let mut out = vec![0, 0];
    out.put_uint(endpoint.len() as u64, 2);
    out.put_slice(endpoint.as_bytes());
    put_message(out, body)
}

pub fn encode_reply(body: &RpcBody) -> Bytes {
    put_message(Vec::new(), body)
}

/// The reply of a master that does not lead. `leader` has the addresses for applications and for workers.
pub fn encode_redirect(message: &str, leader: Option<[&str; 2]>) -> Bytes {
    let [public, internal] = leader.unwrap_or([NO_LEADER; 2]).map(Field::Text);
    let fields = vec![("internalLeaderPeer", internal), ("leaderPeer", public)];
    let mut out = Vec::new();
    java::write_object(
        &mut out,
        RPC_FAILURE,
        &[("e", Field::Exception(NOT_LEADER, message, fields))],
    );
    out.into()
}

/// The answer to [`Call::CheckExistence`].
pub fn encode_existence(exists: bool) -> Bytes {
    let mut out = Vec::new();
    java::write_object(&mut out, BOOLEAN, &[("value", Field::Boolean(exists))]);
    out.into()
}

/// The body of a response frame.
#[derive(Debug, PartialEq)]
pub enum Reply {
    Message(RpcBody),
    /// From a master in HA. A leader also wraps its handlers' own errors like this, so `cause` matters.
    NotLeader {
        internal_leader: Option<String>,
        cause: String,
    },
    Exception(String),
}

impl Reply {
    pub fn decode(bytes: Bytes) -> Result<Self, ControlError> {
        let graph = java::read(bytes)?;
        let content = graph.root().ok_or_else(no_object)?;
        if content.class_name() != RPC_FAILURE.name {
            return transport_message(content).map(Self::Message);
        }
        // A `Throwable` without a cause names itself as its cause.
        let chain = successors(content.object("e"), |error| {
            error.object("cause").filter(|cause| !cause.is_same(*error))
        });
        let chain: Vec<_> = chain.take(MAX_CAUSES).collect();
        let describe = |error: &Object<'_>| {
            format!("{}: {}", error.class_name(), error.text("detailMessage").unwrap_or(""))
        };
        let cause = chain.iter().map(describe).collect::<Vec<_>>().join(", caused by ");
        Ok(match chain.iter().find(|error| error.class_name() == NOT_LEADER.name) {
            Some(redirect) => {
                let leader =
                    redirect.text("internalLeaderPeer").filter(|leader| *leader != NO_LEADER);
                Self::NotLeader { internal_leader: leader.map(str::to_owned), cause }
            }
            None => Self::Exception(cause),
        })
    }
}

/// Passes over the sender's and the receiver's address, and gives the endpoint's name.
fn take_addressing(bytes: &mut Bytes) -> Option<String> {
    for _ in 0..2 {
        if bytes.try_get_u8().ok()? != 0 {
            let _host = take_name(bytes)?;
            let _port = bytes.try_get_i32().ok()?;
        }
    }
    take_name(bytes)
}

fn take_name(bytes: &mut Bytes) -> Option<String> {
    let length = usize::from(bytes.try_get_u16().ok()?);
    (length <= bytes.len()).then(|| String::from_utf8_lossy(&bytes.split_to(length)).into_owned())
}

fn transport_message(content: Object<'_>) -> Result<RpcBody, ControlError> {
    if content.class_name() != TRANSPORT_MESSAGE.name {
        return Err(ControlError::UnknownContent(format!("a {}", content.class_name())));
    }
    // The earliest clients name the type with an enum.
    let message_type = content.int("messageTypeValue").ok_or(ControlError::ClientTooOld)?;
    Ok(RpcBody { message_type, payload: content.bytes("payload").cloned().unwrap_or_default() })
}

fn put_message(mut out: Vec<u8>, body: &RpcBody) -> Bytes {
    let fields = [
        ("messageTypeValue", Field::Int(body.message_type)),
        ("payload", Field::Bytes(&body.payload)),
    ];
    java::write_object(&mut out, TRANSPORT_MESSAGE, &fields);
    out.into()
}

fn no_object() -> ControlError {
    ControlError::UnknownContent("no object".to_owned())
}
