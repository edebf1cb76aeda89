//! A TCP stream that, under load, is read in rounds.
//!
//! Between two rounds the socket is out of the runtime's poll set, so that what arrives wakes no thread.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use crate::k8s::Pacer;

pub(super) struct PacedStream {
    socket: Socket,
    pacer: Pacer,
    /// Whether something has been read in this round.
    has_read: bool,
}

enum Socket {
    Polled(TcpStream),
    Paused(std::net::TcpStream, Pin<Box<Sleep>>),
    /// The runtime has failed to give it up, or to take it back.
    Lost,
}

impl PacedStream {
    /// With a `spacing` of zero it never pauses.
    pub fn new(stream: TcpStream, spacing: Duration) -> Self {
        Self { socket: Socket::Polled(stream), pacer: Pacer::new(spacing), has_read: false }
    }

    /// Waits for the end of a pause.
    fn poll_stream(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Pin<&mut TcpStream>>> {
        if let Socket::Paused(_, pause) = &mut self.socket {
            ready!(pause.as_mut().poll(context));
            if let Socket::Paused(stream, _) = std::mem::replace(&mut self.socket, Socket::Lost) {
                self.socket = Socket::Polled(TcpStream::from_std(stream)?);
            }
        }
        Poll::Ready(match &mut self.socket {
            Socket::Polled(stream) => Ok(Pin::new(stream)),
            _ => Err(io::ErrorKind::NotConnected.into()),
        })
    }
}

impl AsyncRead for PacedStream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        loop {
            let read = ready!(this.poll_stream(context))?.poll_read(context, buffer);
            let has_round_ended = std::mem::replace(&mut this.has_read, read.is_ready()) && read.is_pending();
            let pause = if has_round_ended { this.pacer.pause(Instant::now()) } else { Duration::ZERO };
            if pause.is_zero() {
                return read;
            }
            if let Socket::Polled(stream) = std::mem::replace(&mut this.socket, Socket::Lost) {
                this.socket = Socket::Paused(stream.into_std()?, Box::pin(sleep(pause)));
            }
        }
    }
}

/// Writes go out during a pause too.
impl AsyncWrite for PacedStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if let Socket::Paused(stream, _) = &mut this.socket {
            match stream.write_vectored(slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
        ready!(this.poll_stream(context))?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.get_mut().poll_stream(context))?.poll_shutdown(context)
    }
}

impl Connection for PacedStream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn every_byte_passes_in_order_through_pauses() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (client, accepted) = tokio::join!(TcpStream::connect(listener.local_addr().unwrap()), listener.accept());
        let (client, (mut server, _)) = (client.unwrap(), accepted.unwrap());
        client.set_nodelay(true).unwrap();
        server.set_nodelay(true).unwrap();
        tokio::spawn(async move {
            let (mut from, mut to) = server.split();
            tokio::io::copy(&mut from, &mut to).await
        });
        let (mut stream, mut rng) = (PacedStream::new(client, Duration::from_millis(20)), fastrand::Rng::with_seed(1));
        let mut pauses = 0;
        // However slow the machine is, some stretch of rounds is quick enough in the end.
        while pauses < 5 {
            let sent: Vec<_> = (0..rng.usize(1..20_000)).map(|_| rng.u8(..)).collect();
            stream.write_all(&sent).await.unwrap();
            let mut echoed = vec![0; sent.len()];
            stream.read_exact(&mut echoed).await.unwrap();
            assert!(echoed == sent);
            assert!(futures::poll!(std::pin::pin!(stream.read_u8())).is_pending());
            pauses += usize::from(matches!(stream.socket, Socket::Paused(..)));
        }
        stream.shutdown().await.unwrap();
        assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
    }
}
