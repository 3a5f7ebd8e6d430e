//! Asks a server on loopback for a page.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

pub fn get(address: SocketAddr, path: &str) -> Option<String> {
    let (mut server, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    write!(server, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    server.read_to_string(&mut answer).ok()?;
    Some(answer.split_once("\r\n\r\n")?.1.to_owned())
}
