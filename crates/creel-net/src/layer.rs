//! Encryption beneath a protocol's frames: TLS, a SASL security layer, or one of Spark's ciphers.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::BufMut;
use tokio::net::TcpStream;

/// The most that is sealed, or read from the socket, at once.
pub const SEALED_BATCH_BYTES: usize = 64 << 10;
/// A piece this long is sealed where it lies. Shorter ones are gathered, to share a record.
const UNGATHERED_BYTES: usize = 16 << 10;
/// What is read beyond a reader's wish: a whole record of TLS. So a connection that must wait for
/// memory leaves its backlog in the kernel.
const RECORD_BYTES: usize = 17 << 10;

/// The bytes that the layers of many connections hold together.
pub type BufferGauge = Arc<AtomicUsize>;

/// Turns a connection's bytes into records and back, without I/O. An error closes the connection.
pub trait Layer: Send + 'static {
    /// Appends the records that carry `plain`, which has at most [`SEALED_BATCH_BYTES`].
    fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> io::Result<()>;

    /// Appends what the front of `wire` carries, and returns how much of `wire` that took. It
    /// returns 0 while a record is incomplete, and must refuse one that is too long to wait for.
    fn open(&mut self, wire: &[u8], plain: &mut Vec<u8>) -> io::Result<usize>;

    /// Whether a record has said that no more will come.
    fn has_ended(&self) -> bool {
        false
    }

    /// Appends the record that tells the peer that no more will come, if there is such a record.
    fn close(&mut self, _wire: &mut Vec<u8>) {}
}

/// A layer, and the bytes on their way through it. An idle connection holds none.
pub(crate) struct Layered {
    layer: Box<dyn Layer>,
    received: Vec<u8>,
    opened: Backlog,
    sealed: Backlog,
    /// How many of the writer's bytes `sealed` carries. They count as sent once all of it has left.
    sealed_plain_bytes: usize,
    gauge: Option<BufferGauge>,
    counted_bytes: usize,
}

/// Bytes that are taken from the front.
#[derive(Default)]
struct Backlog {
    bytes: Vec<u8>,
    taken: usize,
}

impl Backlog {
    fn new(bytes: Vec<u8>) -> Self {
        let mut backlog = Self { bytes, taken: 0 };
        backlog.take(0);
        backlog
    }

    fn rest(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    /// A small rest moves out, so that it does not hold a large buffer.
    fn take(&mut self, count: usize) {
        self.taken += count;
        if self.rest().len() <= self.bytes.capacity() / 8 {
            *self = Self { bytes: self.rest().to_vec(), taken: 0 };
        }
    }
}

impl Layered {
    /// `received` was read from the socket before the layer began.
    pub(crate) fn new(
        layer: Box<dyn Layer>,
        received: Vec<u8>,
        gauge: Option<BufferGauge>,
    ) -> io::Result<Self> {
        let (opened, sealed, sealed_plain_bytes, counted_bytes) = Default::default();
        let mut layered =
            Self { layer, received, opened, sealed, sealed_plain_bytes, gauge, counted_bytes };
        layered.open_received()?;
        layered.count_buffers();
        Ok(layered)
    }

    /// Whether a read needs nothing from the socket.
    pub(crate) fn has_opened(&self) -> bool {
        !self.opened.rest().is_empty() || self.layer.has_ended()
    }

    pub(crate) fn try_read(&mut self, stream: &TcpStream, into: &mut [u8]) -> io::Result<usize> {
        let read = self.receive(stream, into.len()).map(|()| {
            let count = into.len().min(self.opened.rest().len());
            into[..count].copy_from_slice(&self.opened.rest()[..count]);
            self.opened.take(count);
            count
        });
        self.count_buffers();
        read
    }

    /// Returns once something is opened, or the connection has ended.
    fn receive(&mut self, stream: &TcpStream, wanted_bytes: usize) -> io::Result<()> {
        let most = (wanted_bytes + RECORD_BYTES).min(SEALED_BATCH_BYTES);
        while !self.has_opened() {
            self.received.reserve(most);
            match stream.try_read_buf(&mut (&mut self.received).limit(most)) {
                Ok(1..) => self.open_received()?,
                ended => {
                    self.received.shrink_to_fit();
                    return ended.map(drop);
                }
            }
        }
        Ok(())
    }

    fn open_received(&mut self) -> io::Result<()> {
        // The layer may hold the beginning of the first record.
        let (mut plain, mut used) = (Vec::with_capacity(self.received.len() + RECORD_BYTES), 0);
        while let more @ 1.. = self.layer.open(&self.received[used..], &mut plain)? {
            used += more;
        }
        if used > 0 {
            self.received = self.received[used..].to_vec();
        }
        self.opened = Backlog::new(plain);
        Ok(())
    }

    /// After `WouldBlock` it has sealed the front of `parts`, which a later call sends and reports
    /// in place of its own.
    pub(crate) fn try_write(&mut self, stream: &TcpStream, parts: &[IoSlice]) -> io::Result<usize> {
        if self.sealed.rest().is_empty() {
            let aborted = |error| io::Error::new(io::ErrorKind::ConnectionAborted, error);
            self.seal(parts).map_err(aborted)?;
        }
        let mut sent = Ok(());
        while sent.is_ok() && !self.sealed.rest().is_empty() {
            sent = stream.try_write(self.sealed.rest()).map(|count| self.sealed.take(count));
        }
        self.count_buffers();
        sent.map(|()| self.sealed_plain_bytes)
    }

    fn count_buffers(&mut self) {
        let buffers = [&self.received, &self.opened.bytes, &self.sealed.bytes];
        self.count(buffers.map(Vec::capacity).iter().sum());
    }

    fn count(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.counted_bytes, bytes);
        if let Some(gauge) = self.gauge.as_ref().filter(|_| bytes != before) {
            // The sum wraps too, so this also subtracts.
            gauge.fetch_add(bytes.wrapping_sub(before), Relaxed);
        }
    }

    fn seal(&mut self, parts: &[IoSlice]) -> io::Result<()> {
        let mut gathered = Vec::new();
        let plain = match parts {
            [first, rest @ ..] if rest.is_empty() || first.len() >= UNGATHERED_BYTES => {
                &first[..first.len().min(SEALED_BATCH_BYTES)]
            }
            _ => {
                for part in parts {
                    let room = SEALED_BATCH_BYTES - gathered.len();
                    // A layer that reads frames' heads must get each in one piece.
                    if (room + 1..UNGATHERED_BYTES).contains(&part.len()) {
                        break;
                    }
                    gathered.extend_from_slice(&part[..part.len().min(room)]);
                }
                &gathered[..]
            }
        };
        let mut wire = Vec::with_capacity(plain.len() + plain.len() / 64 + 64);
        if !plain.is_empty() {
            self.layer.seal(plain, &mut wire)?;
        }
        (self.sealed, self.sealed_plain_bytes) = (Backlog::new(wire), plain.len());
        Ok(())
    }

    /// Says farewell if the socket takes that at once, and no record is half sent.
    pub(crate) fn close(&mut self, stream: &TcpStream) {
        if self.sealed.rest().is_empty() {
            let mut wire = Vec::new();
            self.layer.close(&mut wire);
            drop(stream.try_write(&wire));
        }
    }
}

impl Drop for Layered {
    fn drop(&mut self) {
        self.count(0);
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::io::Write;
    use std::time::Duration;

    use bytes::Bytes;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::conn::tests::pair;
    use crate::{Conn, FrameReader, Transfer, malformed};

    const MINUTE: Duration = Duration::from_secs(60);

    /// Records of a length, a sequence number and inverted bytes.
    #[derive(Default)]
    struct Inverting {
        sealed: u8,
        opened: u8,
    }

    impl Layer for Inverting {
        fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
            assert!(plain.len() <= SEALED_BATCH_BYTES);
            self.sealed = self.sealed.wrapping_add(1);
            wire.extend(plain.len().to_be_bytes());
            wire.push(self.sealed);
            wire.extend(plain.iter().map(|byte| !byte));
            Ok(())
        }

        fn open(&mut self, wire: &[u8], plain: &mut Vec<u8>) -> io::Result<usize> {
            let Some((length, rest)) = wire.split_first_chunk() else { return Ok(0) };
            let Some(record) = rest.get(..=usize::from_be_bytes(*length)) else { return Ok(0) };
            self.opened = self.opened.wrapping_add(1);
            if record[0] != self.opened {
                return Err(malformed("out of sequence"));
            }
            plain.extend(record[1..].iter().map(|byte| !byte));
            Ok(length.len() + record.len())
        }
    }

    #[test]
    fn a_short_piece_is_never_split_between_two_batches() {
        let mut layered = Layered::new(Box::new(Inverting::default()), Vec::new(), None).unwrap();
        let (head, body) = ([0; 21], vec![0; SEALED_BATCH_BYTES - 25]);
        layered.seal(&[&head[..], &body, &head, &[0; 2]].map(IoSlice::new)).unwrap();
        assert_eq!(layered.sealed_plain_bytes, SEALED_BATCH_BYTES - 4);
    }

    #[tokio::test]
    async fn every_way_to_send_arrives_whole_when_the_socket_fills() {
        let (mut sender, peer) = pair().await;
        let mut reader = FrameReader::new(Conn::adopt(peer.into_std().unwrap()).unwrap(), vec![]);
        let data = Bytes::from_iter((0..=250_u8).cycle().take(6 << 20));
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&data).unwrap();
        let expected = [&data[..5], &data, &data, b"head", &data[7..9], &data[100..]].concat();

        let sending = async {
            sender.write_all(b"plain").await.unwrap();
            sender.add_layer(Inverting::default(), Vec::new()).unwrap();
            sender.send_all(vec![data.slice(..5), data.clone()], MINUTE).await.unwrap();
            sender.write_all(&data).await.unwrap();
            let turn = |mut transfer: Transfer, file| {
                ready(transfer.advance(&sender, &file, 1 << 20).map(|()| (transfer, file)))
            };
            let transfer = Transfer::new("head".into(), [7..9, 100..6 << 20].into());
            transfer.finish(&sender, MINUTE, file, turn).await.unwrap();
            sender.cut();
        };
        let receiving = async {
            assert_eq!(reader.read(5).await.unwrap().0, b"plain");
            reader.add_layer(Inverting::default()).unwrap();
            assert_eq!(reader.peek(3).await.unwrap(), &expected[..3]);
            reader.discard(100_000).await.unwrap();
            assert!(reader.read(expected.len() - 100_000).await.unwrap().0 == expected[100_000..]);
            assert!(!reader.has_more().await.unwrap());
        };
        tokio::join!(sending, receiving);
    }

    #[tokio::test]
    async fn the_gauge_counts_what_is_unread_or_unsent_and_nothing_else() {
        let ((mut conn, mut peer), gauge) = (pair().await, BufferGauge::default());
        conn.count_buffers_in(&gauge);
        conn.add_layer(Inverting::default(), Vec::new()).unwrap();
        let mut record = Vec::new();
        Inverting::default().seal(&[7; 5000], &mut record).unwrap();
        peer.write_all(&record).await.unwrap();
        conn.read_exact(&mut [0; 1000]).await.unwrap();
        assert!(gauge.load(Relaxed) >= 4000);
        conn.read_exact(&mut [0; 4000]).await.unwrap();
        assert_eq!(gauge.load(Relaxed), 0);

        let batch = vec![0; SEALED_BATCH_BYTES];
        conn.stream().writable().await.unwrap();
        while conn.try_send(&[IoSlice::new(&batch)]).is_ok() {}
        assert!((1..2 * SEALED_BATCH_BYTES).contains(&gauge.load(Relaxed)));
        drop(conn);
        assert_eq!(gauge.load(Relaxed), 0);
    }

    #[tokio::test]
    async fn a_bad_record_is_an_error_and_a_layered_socket_is_never_handed_over() {
        let (mut conn, mut peer) = pair().await;
        conn.add_layer(Inverting::default(), Vec::new()).unwrap();
        peer.write_all(&[0, 0, 0, 0, 0, 0, 0, 1, 9, 0]).await.unwrap();
        assert_eq!(conn.read(&mut [0]).await.unwrap_err().to_string(), "out of sequence");
        assert!(conn.into_socket().is_none());
    }
}
