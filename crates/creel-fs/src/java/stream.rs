//! Java's streams as Rust's.

use std::io::{self, Read, Write};

use jni::objects::GlobalRef;

use super::jvm::Jvm;

pub const BUFFER_BYTES: usize = 64 << 10;

/// An `InputStream` or an `OutputStream`. It is closed when it is dropped.
pub struct JavaStream {
    pub jvm: &'static Jvm,
    pub object: GlobalRef,
}

impl JavaStream {
    pub fn close(&self) -> io::Result<()> {
        self.jvm.call(|env| env.call_method(&self.object, "close", "()V", &[]).map(drop))
    }
}

impl Drop for JavaStream {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

impl Read for JavaStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len().min(BUFFER_BYTES);
        self.jvm.call(|env| {
            let array = env.byte_array_from_slice(&buffer[..room])?;
            let count = env.call_method(&self.object, "read", "([B)I", &[(&array).into()])?.i()?;
            // -1 is the end.
            let count = usize::try_from(count).unwrap_or(0);
            buffer[..count].copy_from_slice(&env.convert_byte_array(array)?[..count]);
            Ok(count)
        })
    }
}

impl Write for &JavaStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(BUFFER_BYTES)];
        self.jvm.call(|env| {
            let array = env.byte_array_from_slice(bytes)?;
            env.call_method(&self.object, "write", "([B)V", &[(&array).into()])?;
            Ok(bytes.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
