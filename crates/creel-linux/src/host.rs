//! The machine's name.

use std::ffi::CStr;
use std::ptr;

/// The canonical name, by which Java's daemons know this machine. The plain host name stands in
/// if that does not resolve.
pub fn full_name() -> String {
    let uname = rustix::system::uname();
    canonical(uname.nodename()).unwrap_or_else(|| uname.nodename().to_string_lossy().into_owned())
}

fn canonical(name: &CStr) -> Option<String> {
    // SAFETY: `addrinfo` holds only integers and pointers, for which zero is valid.
    let hints = libc::addrinfo { ai_flags: libc::AI_CANONNAME, ..unsafe { std::mem::zeroed() } };
    let mut found = ptr::null_mut();
    // SAFETY: the name ends in NUL, and the other two pointers are to live locals.
    if unsafe { libc::getaddrinfo(name.as_ptr(), ptr::null(), &hints, &mut found) } != 0 {
        return None;
    }
    // SAFETY: on success `found` heads a list, whose name is null or ends in NUL. It is copied
    // before the list is freed, once.
    unsafe {
        let text = (*found).ai_canonname;
        let name = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
        libc::freeaddrinfo(found);
        name
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_resolves_to_its_canonical_form() {
        assert!(super::canonical(c"localhost").unwrap().starts_with("localhost"));
    }
}
