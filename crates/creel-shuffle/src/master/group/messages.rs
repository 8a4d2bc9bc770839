//! What masters say to each other: a length, then JSON. Each request gets one reply, in order.

use std::io;

use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use openraft::type_config::alias::VoteOf;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Types;
use super::log::Snapshot;
use crate::master::errands::Errand;

/// Room for a snapshot of the largest cluster that a master admits.
const MAX_BYTES: u32 = 256 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Hello,
    /// Asks for what it remembers from its time as a single master.
    Journal,
    /// For the leader.
    Errand {
        group: Option<u64>,
        errand: Errand,
    },
    Raft {
        group: u64,
        to: u64,
        message: Box<Message>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, Snapshot),
    TransferLeader(TransferLeaderRequest<Types>),
}

/// The reply to [`Request::Hello`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub name: String,
    pub id: u64,
    /// Absent until a leader has reached it, or it has founded a group.
    pub group: Option<u64>,
    /// The members that its settings name.
    pub names: Vec<String>,
}

pub async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes()[..], &body].concat()).await?;
    stream.flush().await
}

pub async fn read<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let (length, mut body) = (stream.read_u32().await?, Vec::new());
    if length > MAX_BYTES {
        return Err(io::Error::other(
            "it does not speak as a creel master with the same TLS settings",
        ));
    }
    // The body grows as it arrives, so a claimed length alone costs no memory.
    stream.take(length.into()).read_to_end(&mut body).await?;
    Ok(serde_json::from_slice(&body)?)
}
