//! A blocking connection that speaks Celeborn's frames.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use bytes::Bytes;
use creel_net::tls::{Profile, ServerTrust};
use creel_wire::celeborn::control::{Numbered, Reply, Request, encode_call};
use creel_wire::celeborn::data::{Frame, Head, Header};
use rustls::{ClientConnection, Stream};

use crate::PATIENCE;

#[derive(Debug)]
pub struct Connection {
    stream: BufReader<TcpStream>,
    tls: Option<Box<ClientConnection>>,
    last_request_id: i64,
}

impl Connection {
    /// Connects to a port on loopback.
    pub fn to(port: u16) -> Self {
        Self::try_to(port).expect("connect")
    }

    pub fn try_to(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self::over(stream))
    }

    /// Speaks Celeborn's default, TLS 1.2, and trusts any server. The first write shakes hands.
    pub fn with_tls(port: u16) -> io::Result<Self> {
        let profile = Profile { protocols: vec!["TLSv1.2".into()], ..Profile::default() };
        let config = profile.client(ServerTrust::Anyone).map_err(io::Error::other)?;
        let tls = ClientConnection::new(config, Ipv4Addr::LOCALHOST.into());
        Ok(Self { tls: Some(tls.map_err(io::Error::other)?.into()), ..Self::try_to(port)? })
    }

    /// Lets one thread receive while another sends, without TLS.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.stream.get_ref().try_clone().map(Self::over)
    }

    fn over(stream: TcpStream) -> Self {
        Self { stream: BufReader::with_capacity(1024, stream), tls: None, last_request_id: 0 }
    }

    /// Another handle on the same socket.
    pub fn socket(&self) -> TcpStream {
        self.stream.get_ref().try_clone().expect("duplicate a socket")
    }

    pub fn next_request_id(&mut self) -> i64 {
        self.last_request_id += 1;
        self.last_request_id
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let socket = self.stream.get_mut();
        let Some(tls) = self.tls.as_deref_mut() else { return socket.write_all(bytes) };
        let mut stream = Stream::new(tls, socket);
        stream.write_all(bytes).and_then(|()| stream.flush())
    }

    fn read_exact(&mut self, into: &mut [u8]) -> io::Result<()> {
        match self.tls.as_deref_mut() {
            Some(tls) => Stream::new(tls, self.stream.get_mut()).read_exact(into),
            None => self.stream.read_exact(into),
        }
    }

    pub fn send_request(&mut self, body: Bytes) -> io::Result<()> {
        let request_id = self.next_request_id();
        self.write(&Frame::new(Header::RpcRequest { request_id }, body).to_bytes())
    }

    pub fn receive(&mut self) -> io::Result<Frame> {
        let mut bytes = Vec::new();
        let head = loop {
            let (read, needed) =
                (bytes.len(), Head::needed_bytes(&bytes).map_err(io::Error::other)?);
            bytes.resize(needed, 0);
            self.read_exact(&mut bytes[read..])?;
            if let Some(head) = Head::decode(&bytes).map_err(io::Error::other)? {
                break head;
            }
        };
        let mut body = vec![0; head.body_bytes];
        self.read_exact(&mut body)?;
        Ok(Frame::new(head.header, body))
    }

    /// The body of the next reply, or the text of a failure.
    pub fn answer(&mut self) -> Result<Bytes, String> {
        let frame = self.receive().map_err(|error| error.to_string())?;
        match frame.header {
            Header::RpcFailure { error, .. } | Header::ChunkFailure { error, .. } => Err(error),
            _ => Ok(frame.body),
        }
    }

    /// Makes a call on a control port.
    #[track_caller]
    pub fn ask<R: Request>(&mut self, endpoint: &'static str, request: &R) -> R::Reply {
        self.try_ask(endpoint, request).expect("the call succeeds")
    }

    /// The error is the text of a refusal or a redirect.
    pub fn try_ask<R: Request>(
        &mut self,
        endpoint: &'static str,
        request: &R,
    ) -> Result<R::Reply, String> {
        self.send_request(encode_call(endpoint, &request.to_body()))
            .map_err(|it| it.to_string())?;
        match Reply::decode(self.answer()?).expect("a Java stream") {
            Reply::Message(body) => {
                Ok(R::Reply::from_body(body).expect("the request's kind of reply"))
            }
            other => Err(format!("{other:?}")),
        }
    }
}
