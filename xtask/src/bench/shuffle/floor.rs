//! The least that moving a load's bytes can cost: a blocking thread for each connection, one small
//! buffer that stays in the cache, and no protocol to speak of.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::{ptr, slice, thread};

use anyhow::{Result, anyhow, ensure};
use creel_testkit::Scratch;
use creel_testkit::shuffle::Connection;
use creel_wire::celeborn::data::Header;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::net::{RecvFlags, SendFlags};
use rustix::time::{ClockId, clock_gettime};

use super::load::{Load, at_once};

const BUFFER_BYTES: usize = 256 << 10;

/// A file for each partition.
pub struct Floor {
    load: Load,
    files: Scratch,
}

impl Floor {
    pub fn new(load: Load) -> Self {
        Self { load, files: Scratch::new() }
    }

    /// Appends each full buffer to the next open file, whatever batches it holds, and answers nothing.
    pub fn receive_and_write(&self) -> Result<f64> {
        let serve = |number, stream: TcpStream| {
            let create = |partition: u32| File::create(self.files.join(partition.to_string()));
            let files: Vec<_> =
                self.load.partitions_of(number).map(create).collect::<io::Result<_>>()?;
            let mut buffer = vec![0; BUFFER_BYTES];
            for mut file in files.iter().cycle() {
                match rustix::net::recv(&stream, &mut buffer[..], RecvFlags::WAITALL)? {
                    (0, _) => break,
                    (bytes, _) => file.write_all(&buffer[..bytes])?,
                }
            }
            Ok(())
        };
        self.cpu_of(serve, |map, mut connection| {
            for push in self.load.pushes_of(map) {
                connection
                    .write(&Vec::from_iter(push.iter().map(|(_, batch)| &batch[..])).concat())?;
            }
            Ok(())
        })
    }

    pub fn send_files(&self) -> Result<f64> {
        self.serve_files(|stream, file, bytes, _| send_file(stream, &file, bytes))
    }

    pub fn read_checksum_and_send(&self) -> Result<f64> {
        self.serve_files(|mut stream, mut file, mut bytes, buffer| {
            while bytes > 0 {
                let piece = &mut buffer[..bytes.min(BUFFER_BYTES)];
                file.read_exact(piece)?;
                black_box(crc32fast::hash(piece));
                stream.write_all(piece)?;
                bytes -= piece.len();
            }
            Ok(())
        })
    }

    pub fn read_checksum_and_sendfile(&self) -> Result<f64> {
        self.serve_files(|stream, file, bytes, buffer| {
            for start in (0..bytes).step_by(BUFFER_BYTES) {
                let piece = &mut buffer[..(bytes - start).min(BUFFER_BYTES)];
                file.read_exact_at(piece, start as u64)?;
                black_box(crc32fast::hash(piece));
            }
            send_file(stream, &file, bytes)
        })
    }

    #[expect(unsafe_code, reason = "a mapped file may change")]
    pub fn map_checksum_and_sendfile(&self) -> Result<f64> {
        self.serve_files(|stream, file, bytes, _| {
            let flags = MapFlags::SHARED | MapFlags::POPULATE;
            // SAFETY: nothing writes to the floor's files while they are served, and the slice ends
            // before the mapping does.
            unsafe {
                let start = mmap(ptr::null_mut(), bytes, ProtFlags::READ, flags, &file, 0)?;
                black_box(crc32fast::hash(slice::from_raw_parts(start.cast(), bytes)));
                munmap(start, bytes)?;
            }
            send_file(stream, &file, bytes)
        })
    }

    /// A request is a partition's number, and the reply is its file in one frame.
    fn serve_files(
        &self,
        send: impl Fn(&TcpStream, File, usize, &mut [u8]) -> io::Result<()> + Sync,
    ) -> Result<f64> {
        let serve = |_, mut stream: TcpStream| {
            let (mut request, mut buffer) = ([0; 4], vec![0; BUFFER_BYTES]);
            while stream.read_exact(&mut request).is_ok() {
                let file = File::open(self.files.join(u32::from_le_bytes(request).to_string()))?;
                let (bytes, mut head) = (file.metadata()?.len().try_into()?, Vec::new());
                Header::RpcResponse { request_id: 0 }.encode(bytes, &mut head);
                rustix::net::send(&stream, &head, SendFlags::MORE)?;
                send(&stream, file, bytes, &mut buffer)?;
            }
            Ok(())
        };
        self.cpu_of(serve, |reducer, mut connection| {
            let mut bytes = 0;
            for partition in self.load.partitions_of(reducer) {
                connection.write(&partition.to_le_bytes())?;
                bytes += connection.answer().map_err(|text| anyhow!(text))?.len() as u64;
            }
            ensure!(bytes * u64::from(self.load.maps) == self.load.bytes(), "{bytes} bytes came");
            Ok(())
        })
    }

    /// The seconds of CPU that the serving threads use.
    fn cpu_of(
        &self,
        serve: impl Fn(u32, TcpStream) -> Result<()> + Sync,
        drive: impl Fn(u32, Connection) -> Result<()> + Sync,
    ) -> Result<f64> {
        let seconds = at_once(self.load.maps, |number| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let connection = Connection::to(listener.local_addr()?.port());
            let stream = listener.accept()?.0;
            stream.set_nodelay(true)?;
            thread::scope(|scope| {
                let driver = scope.spawn(|| drive(number, connection));
                serve(number, stream)?;
                let used = clock_gettime(ClockId::ThreadCPUTime);
                driver.join().expect("the floor's driver")?;
                Ok(used.tv_sec as f64 + used.tv_nsec as f64 / 1e9)
            })
        });
        seconds.into_iter().sum()
    }
}

fn send_file(stream: &TcpStream, file: &File, mut bytes: usize) -> io::Result<()> {
    while bytes > 0 {
        bytes -= rustix::fs::sendfile(stream, file, None, bytes)?;
    }
    Ok(())
}
