//! Loopback ports that stay ours while the program that uses them restarts.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the range from which Linux picks the ports of outgoing connections.
const PORTS: Range<u16> = 20_000..32_000;

pub struct Port {
    pub address: SocketAddr,
    /// Holding the UDP port of the same number keeps other sandboxes away from the TCP one.
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let start = RandomState::new().hash_one(()) as usize % PORTS.len();
        let mut candidates = PORTS.skip(start).chain(PORTS);
        candidates.find_map(Self::try_reserve).with_context(|| format!("no loopback port in {PORTS:?} is free"))
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let reserve = UdpSocket::bind(address).ok()?;
        TcpListener::bind(address).ok()?;
        Some(Self { address, _reservation: reserve })
    }

    pub(super) fn url(&self) -> String {
        format!("https://{}", self.address)
    }
}
