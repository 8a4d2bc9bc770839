//! Writes a stream of one tree of objects. Only exceptions and enums have serialisable parents.

use std::collections::HashMap;

use bytes::BufMut;

use super::{MAGIC_AND_VERSION, flag, tag};

/// A Java class, as a stream identifies it.
#[derive(Clone, Copy, Debug)]
pub struct Class {
    pub name: &'static str,
    pub serial_version: i64,
}

const BYTE_ARRAY: Class = Class { name: "[B", serial_version: -5_984_413_125_824_719_648 };
const ARRAY_LIST: Class =
    Class { name: "java.util.ArrayList", serial_version: 8_683_452_581_122_892_189 };
const HASH_MAP: Class =
    Class { name: "java.util.HashMap", serial_version: 362_498_820_763_181_265 };
const ENUM: Class = Class { name: "java.lang.Enum", serial_version: 0 };
const THROWABLE: Class =
    Class { name: "java.lang.Throwable", serial_version: -3_042_686_055_658_047_285 };
const FIRST_HANDLE: u32 = 0x7E_0000;

#[derive(Clone, Debug)]
pub enum Field<'a> {
    Int(i32),
    Long(i64),
    Float(f32),
    Boolean(bool),
    Bytes(&'a [u8]),
    Text(&'a str),
    /// The name of an enum's class, and that of its constant.
    Constant(&'static str, &'static str),
    /// Every object of one class must have the same fields.
    Object(Class, Vec<(&'static str, Field<'a>)>),
    /// An exception's message, and the fields of its own class.
    Exception(Class, &'a str, Vec<(&'static str, Field<'a>)>),
    List(Vec<Field<'a>>),
    Map(Vec<(Field<'a>, Field<'a>)>),
}

/// Appends a whole stream to `out`. Java wants primitive fields first, and leaves at their
/// defaults the fields that a stream omits.
pub fn write_object(out: &mut Vec<u8>, class: Class, fields: &[(&'static str, Field<'_>)]) {
    out.put_u32(MAGIC_AND_VERSION);
    let mut writer = Writer { out, next_handle: FIRST_HANDLE, classes: HashMap::new() };
    writer.object(class, flag::SERIALIZABLE, fields);
}

/// Java's modified UTF-8, in which each UTF-16 unit stands as if it were a character.
pub fn modified_utf8(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for unit in text.encode_utf16() {
        let bits = |shift: u32, mark: u8| mark | (unit >> shift).to_le_bytes()[0] & 0x3f;
        match unit {
            0x01..0x80 => bytes.push(unit.to_le_bytes()[0]),
            0 | 0x80..0x800 => bytes.extend([bits(6, 0xc0), bits(0, 0x80)]),
            _ => bytes.extend([bits(12, 0xe0), bits(6, 0x80), bits(0, 0x80)]),
        }
    }
    bytes
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// A reader numbers each class, object and string, so that a later mention can refer to it.
    next_handle: u32,
    classes: HashMap<&'static str, u32>,
}

impl Writer<'_> {
    fn value(&mut self, field: &Field<'_>) {
        const COLLECTION: u8 = flag::SERIALIZABLE | flag::WRITE_METHOD;
        let count = |length: usize| i32::try_from(length).unwrap_or(i32::MAX);
        match field {
            Field::Int(value) => self.out.put_i32(*value),
            Field::Long(value) => self.out.put_i64(*value),
            Field::Float(value) => self.out.put_f32(*value),
            Field::Boolean(value) => self.out.put_u8((*value).into()),
            Field::Bytes(bytes) => {
                self.instance(tag::ARRAY, BYTE_ARRAY, flag::SERIALIZABLE, &[]);
                self.out.put_i32(count(bytes.len()));
                self.out.put_slice(bytes);
            }
            Field::Text(text) => self.string(text),
            Field::Constant(name, constant) => {
                let class = Class { name, serial_version: 0 };
                self.instance(tag::ENUM, class, flag::SERIALIZABLE | flag::ENUM, &[]);
                self.string(constant);
            }
            Field::Object(class, fields) => self.object(*class, flag::SERIALIZABLE, fields),
            Field::Exception(class, message, fields) => {
                // A reader does without the classes between the two, which have no fields.
                let inherited = [("detailMessage", Field::Text(message))];
                self.out.put_u8(tag::OBJECT);
                self.descriptor(*class, flag::SERIALIZABLE, fields, Some((THROWABLE, &inherited)));
                self.next_handle += 1;
                inherited.iter().chain(fields).for_each(|(_, field)| self.value(field));
            }
            Field::List(items) => {
                self.object(ARRAY_LIST, COLLECTION, &[("size", Field::Int(count(items.len())))]);
                self.contents(&[count(items.len())], items);
            }
            Field::Map(entries) => {
                self.object(HASH_MAP, COLLECTION, &[("loadFactor", Field::Float(0.75))]);
                // The first number is that of its buckets, which a reader ignores.
                let items = entries.iter().flat_map(|(key, value)| [key, value]);
                self.contents(&[0, count(entries.len())], items);
            }
        }
    }

    fn object(&mut self, class: Class, flags: u8, fields: &[(&'static str, Field<'_>)]) {
        self.instance(tag::OBJECT, class, flags, fields);
        fields.iter().for_each(|(_, field)| self.value(field));
    }

    /// What a collection writes after its fields.
    fn contents<'f>(&mut self, numbers: &[i32], items: impl IntoIterator<Item = &'f Field<'f>>) {
        self.out.put_u8(tag::BLOCK);
        self.out.put_uint(size_of_val(numbers) as u64, 1);
        numbers.iter().for_each(|number| self.out.put_i32(*number));
        items.into_iter().for_each(|item| self.value(item));
        self.out.put_u8(tag::END_OF_BLOCKS);
    }

    fn instance(&mut self, tag: u8, class: Class, flags: u8, fields: &[(&'static str, Field<'_>)]) {
        self.out.put_u8(tag);
        self.descriptor(class, flags, fields, (flags & flag::ENUM != 0).then_some((ENUM, &[])));
        self.next_handle += 1;
    }

    fn descriptor(
        &mut self,
        class: Class,
        flags: u8,
        fields: &[(&'static str, Field<'_>)],
        parent: Option<(Class, &[(&'static str, Field<'_>)])>,
    ) {
        if let Some(handle) = self.classes.get(class.name) {
            self.out.put_u8(tag::REFERENCE);
            return self.out.put_u32(*handle);
        }
        self.classes.insert(class.name, self.next_handle);
        self.next_handle += 1;
        self.out.put_u8(tag::CLASS_DESCRIPTOR);
        self.name(class.name);
        self.out.put_i64(class.serial_version);
        self.out.put_u8(flags);
        self.out.put_uint(fields.len() as u64, 2);
        for (name, field) in fields {
            // A reader does not compare the declared types of objects.
            let signature = match field {
                Field::Int(_) => "I",
                Field::Long(_) => "J",
                Field::Float(_) => "F",
                Field::Boolean(_) => "Z",
                Field::Bytes(_) => BYTE_ARRAY.name,
                _ => "Ljava/lang/Object;",
            };
            self.out.put_u8(signature.as_bytes()[0]);
            self.name(name);
            if signature.len() > 1 {
                self.string(signature);
            }
        }
        self.out.put_u8(tag::END_OF_BLOCKS);
        match parent {
            Some((parent, fields)) => self.descriptor(parent, flags, fields, None),
            None => self.out.put_u8(tag::NULL),
        }
    }

    fn string(&mut self, text: &str) {
        let bytes = modified_utf8(text);
        let is_short = bytes.len() <= u16::MAX.into();
        self.out.put_u8(if is_short { tag::STRING } else { tag::LONG_STRING });
        self.out.put_uint(bytes.len() as u64, if is_short { 2 } else { 8 });
        self.out.put_slice(&bytes);
        self.next_handle += 1;
    }

    fn name(&mut self, name: &'static str) {
        self.out.put_uint(name.len() as u64, 2);
        self.out.put_slice(name.as_bytes());
    }
}
