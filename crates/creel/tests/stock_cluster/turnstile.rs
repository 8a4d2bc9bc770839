//! A relay before the ResourceManager that lets a counted number of a node's heartbeats through.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};

const MAX_CONNECTIONS: usize = 10_000;
const HEARTBEAT: &[u8] = b"nodeHeartbeat";

pub struct Turnstile {
    pub address: String,
    allowance: Arc<Allowance>,
}

/// How many more may pass, or `None` for all.
#[derive(Default)]
struct Allowance(Mutex<Option<u32>>, Condvar);

impl Turnstile {
    pub fn before(tracker: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (allowance, tracker) = (Arc::<Allowance>::default(), tracker.to_owned());
        let shared = allowance.clone();
        thread::spawn(move || {
            for node in listener.incoming().take(MAX_CONNECTIONS).flatten() {
                let (allowance, tracker) = (shared.clone(), tracker.clone());
                thread::spawn(move || relay(&node, &TcpStream::connect(tracker)?, &allowance));
            }
        });
        Self { address, allowance }
    }

    pub fn allow(&self, heartbeats: Option<u32>) {
        *self.allowance.0.lock() = heartbeats;
        self.allowance.1.notify_all();
    }
}

fn relay(mut node: &TcpStream, mut tracker: &TcpStream, allowance: &Allowance) -> io::Result<()> {
    thread::scope(|scope| {
        scope.spawn(move || (io::copy(&mut tracker, &mut node), node.shutdown(Shutdown::Both)));
        let _ = forward_calls(node, tracker, allowance);
        tracker.shutdown(Shutdown::Both)
    })
}

/// Hadoop RPC begins with seven bytes, and goes on with frames that begin with their length.
fn forward_calls(
    mut node: &TcpStream,
    mut tracker: &TcpStream,
    Allowance(left, raised): &Allowance,
) -> io::Result<()> {
    io::copy(&mut node.take(7), &mut tracker)?;
    loop {
        let mut length = [0; 4];
        node.read_exact(&mut length)?;
        let mut frame = length.to_vec();
        node.take(u32::from_be_bytes(length).into()).read_to_end(&mut frame)?;
        if frame.windows(HEARTBEAT.len()).any(|name| name == HEARTBEAT) {
            let mut left = left.lock();
            raised.wait_while(&mut left, |left| *left == Some(0));
            *left = left.map(|left| left - 1);
        }
        tracker.write_all(&frame)?;
    }
}
