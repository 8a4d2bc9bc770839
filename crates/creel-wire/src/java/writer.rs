//! Writes a stream of one object whose class has no serialisable parent.

use bytes::BufMut;

use super::{MAGIC_AND_VERSION, flag, tag};

/// A Java class, as a stream identifies it.
#[derive(Clone, Copy, Debug)]
pub struct Class {
    pub name: &'static str,
    pub serial_version: i64,
}

const BYTE_ARRAY: Class = Class { name: "[B", serial_version: -5_984_413_125_824_719_648 };

#[derive(Clone, Copy, Debug)]
pub enum Field<'a> {
    Int(i32),
    Boolean(bool),
    Bytes(&'a [u8]),
}

/// Appends a whole stream to `out`. Java wants primitive fields first, and leaves at their
/// defaults the fields that a stream omits.
pub fn write_object(out: &mut Vec<u8>, class: Class, fields: &[(&'static str, Field<'_>)]) {
    out.put_u32(MAGIC_AND_VERSION);
    out.put_u8(tag::OBJECT);
    put_descriptor(out, class, fields);
    for (_, field) in fields {
        match *field {
            Field::Int(value) => out.put_i32(value),
            Field::Boolean(value) => out.put_u8(value.into()),
            Field::Bytes(bytes) => {
                out.put_u8(tag::ARRAY);
                put_descriptor(out, BYTE_ARRAY, &[]);
                out.put_uint(bytes.len() as u64, 4);
                out.put_slice(bytes);
            }
        }
    }
}

fn put_descriptor(out: &mut Vec<u8>, class: Class, fields: &[(&'static str, Field<'_>)]) {
    out.put_u8(tag::CLASS_DESCRIPTOR);
    put_name(out, class.name);
    out.put_i64(class.serial_version);
    out.put_u8(flag::SERIALIZABLE);
    out.put_uint(fields.len() as u64, 2);
    for (name, field) in fields {
        out.put_u8(match field {
            Field::Int(_) => b'I',
            Field::Boolean(_) => b'Z',
            Field::Bytes(_) => b'[',
        });
        put_name(out, name);
        if let Field::Bytes(_) = field {
            out.put_u8(tag::STRING);
            put_name(out, BYTE_ARRAY.name);
        }
    }
    out.put_slice(&[tag::END_OF_BLOCKS, tag::NULL]);
}

fn put_name(out: &mut Vec<u8>, name: &'static str) {
    out.put_uint(name.len() as u64, 2);
    out.put_slice(name.as_bytes());
}
