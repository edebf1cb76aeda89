//! berth's CA, its certificate directory, and the parsing of certificates.

pub mod ca;
pub mod cert_dir;
pub mod keys;

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
