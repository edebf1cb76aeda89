//! A kubelet's network: loopback only, with ports that the sandbox relays to the API server and to pods.

use std::io::{IoSlice, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use nix::libc;
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockProtocol, SockType, recv, recvmsg,
    send, sendmsg, socket,
};

/// From a range set aside for documentation. Kubernetes refuses 127.0.0.1 as the address of a node.
pub const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const LOOPBACK_INDEX: u32 = 1;
const NETLINK_HEADER: usize = 16;

pub(super) fn bring_up_loopback() -> Result<()> {
    let (index, up) = (LOOPBACK_INDEX.to_ne_bytes(), (libc::IFF_UP as u32).to_ne_bytes());
    // struct ifinfomsg: family and type, index, flags, and which flags to change.
    netlink(libc::RTM_NEWLINK, &[[0; 4], index, up, up].concat())?;
    // struct ifaddrmsg: family, prefix length, flags, scope and index; then one attribute of 8 bytes.
    let header = [libc::AF_INET as u8, 32, 0, 0];
    let attribute = [8u16.to_ne_bytes(), libc::IFA_LOCAL.to_ne_bytes()].concat();
    netlink(libc::RTM_NEWADDR, &[&header[..], &index, &attribute, &NODE_ADDRESS.octets()].concat())
}

fn netlink(kind: u16, payload: &[u8]) -> Result<()> {
    let kernel = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)?;
    let length = u32::try_from(NETLINK_HEADER + payload.len())?;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    let message = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], payload].concat();
    send(kernel.as_raw_fd(), &message, MsgFlags::empty())?;
    let mut answer = [0; NETLINK_HEADER + 4];
    recv(kernel.as_raw_fd(), &mut answer, MsgFlags::empty())?;
    let code = i32::from_ne_bytes(answer[NETLINK_HEADER..].try_into()?);
    ensure!(code == 0, std::io::Error::from_raw_os_error(-code));
    Ok(())
}

/// Listens in this namespace, and hands the socket to whoever holds the other end of standard input.
pub(super) fn send_listener(address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address)?;
    let rights = [ControlMessage::ScmRights(&[listener.as_raw_fd()])];
    sendmsg::<()>(libc::STDIN_FILENO, &[IoSlice::new(b".")], &rights, MsgFlags::empty(), None)?;
    Ok(())
}

pub fn receive_listener(channel: &UnixStream) -> Result<TcpListener> {
    let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd));
    let mut data = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(channel.as_raw_fd(), &mut data, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let received = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::ScmRights(descriptors) => descriptors.first().copied(),
        _ => None,
    });
    let descriptor = received.context("the launcher sent no socket")?;
    // SAFETY: the kernel has just made this descriptor for us, so nothing else owns it.
    #[allow(unsafe_code)]
    Ok(unsafe { TcpListener::from_raw_fd(descriptor) })
}
