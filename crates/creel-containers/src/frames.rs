//! Messages between creel's own processes: a length, then JSON. Both ends are always the same build.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAX_FRAME_BYTES: u32 = 64 << 20;

pub fn write(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message)?)
}

pub fn read<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut body = buffer_for(u32::from_be_bytes(length))?;
    stream.read_exact(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    stream.write_all(&encode(message)?).await
}

pub async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut body = buffer_for(stream.read_u32().await?)?;
    stream.read_exact(&mut body).await?;
    Ok(serde_json::from_slice(&body)?)
}

fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = serde_json::to_vec(message)?;
    let length = u32::try_from(body.len())
        .ok()
        .filter(|length| *length <= MAX_FRAME_BYTES)
        .ok_or_else(too_large)?;
    Ok([&length.to_be_bytes()[..], &body].concat())
}

fn buffer_for(length: u32) -> io::Result<Vec<u8>> {
    if length <= MAX_FRAME_BYTES { Ok(vec![0; length as usize]) } else { Err(too_large()) }
}

fn too_large() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a message is over {MAX_FRAME_BYTES} bytes"))
}
