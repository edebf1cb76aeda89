//! The bytes of a trace: unpacked, without a byte order mark, and bounded however small the file is.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::rc::Rc;

use flate2::read::MultiGzDecoder;

const MAX_BYTES: u64 = 4 << 30;
const MAX_RECORD_BYTES: usize = 4 << 20;
/// Enough to tell the formats apart.
const HEAD_BYTES: u64 = 4096;

/// The bytes that may still be read before the next job is complete.
#[derive(Clone)]
pub struct RecordBudget(Rc<Cell<usize>>);

impl RecordBudget {
    pub fn renew(&self) {
        self.0.set(MAX_RECORD_BYTES);
    }
}

struct Bounded<R> {
    stream: R,
    total: u64,
    budget: RecordBudget,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.total += count as u64;
        if self.total > MAX_BYTES {
            return Err(io::Error::other("it is larger than 4 GiB; split it"));
        }
        let left = self.budget.0.get().checked_sub(count);
        self.budget.0.set(left.ok_or_else(|| io::Error::other("4 MiB of text have gone by without a job"))?);
        Ok(count)
    }
}

/// The first buffer has the whole head of the text, even if a pipe delivers it in pieces.
pub fn open<'a>(mut stream: impl Read + 'a) -> io::Result<(impl BufRead + 'a, RecordBudget)> {
    let head = read_head(&mut stream)?;
    let is_gzip = head.starts_with(&[0x1f, 0x8b]);
    let stream = Cursor::new(head).chain(stream);
    let mut stream: Box<dyn Read + 'a> = if is_gzip { Box::new(MultiGzDecoder::new(stream)) } else { Box::new(stream) };
    let head = read_head(&mut stream)?;
    if head.starts_with(&[0xff, 0xfe]) || head.starts_with(&[0xfe, 0xff]) {
        return Err(io::Error::other("it is in UTF-16; save it as UTF-8"));
    }
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head).to_vec();
    let budget = RecordBudget(Rc::new(Cell::new(MAX_RECORD_BYTES)));
    let bounded = Bounded { stream: Cursor::new(head).chain(stream), total: 0, budget: budget.clone() };
    Ok((BufReader::new(bounded), budget))
}

fn read_head(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}
