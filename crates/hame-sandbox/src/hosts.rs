//! The entries of `network`: how they are spelt, and what each one lets through.

#![cfg_attr(not(helper), allow(dead_code, reason = "only the proxy matches hosts"))]

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The entry that lifts every limit on the network.
pub(crate) const OPEN: &str = "open";

/// Checks one entry of `network`, and says what is wrong with it.
pub fn check_network_entry(entry: &str) -> Result<(), String> {
    if entry == OPEN { Ok(()) } else { Pattern::parse(entry).map(drop) }
}

/// Checks one of a secret's hosts, and says what is wrong with it.
pub fn check_secret_host(entry: &str) -> Result<(), String> {
    Pattern::parse(entry).map(drop)
}

/// A name in lower case with no final dot, or an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(inner) = text.strip_prefix('[') {
            return Some(Self::Address(inner.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_canonical()));
        }
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Some(Self::Address(address.into()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let legal = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Resolvers read `2130706433` and `0x7f.1` as addresses.
        let last = name.rsplit('.').next()?;
        let numeric = last.bytes().all(|byte| byte.is_ascii_digit()) || last.starts_with("0x");
        (name.len() <= 253 && name.split('.').all(legal) && !numeric).then_some(Self::Name(name))
    }

    /// As certificates and resolvers spell it: an IPv6 address has no brackets.
    pub fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
            _ => formatter.write_str(&self.bare()),
        }
    }
}

/// Where a request goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    /// The shortest entry that allows this.
    pub fn entry(&self) -> String {
        if matches!(self.port, 80 | 443) { self.host.to_string() } else { self.to_string() }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// Kinds of address, from the least to the most sensitive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Zone {
    Public,
    Private,
    /// Link-local addresses, and the few others where clouds serve a machine's credentials.
    LinkLocal,
}

impl Zone {
    pub fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => match address.octets() {
                [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] => Self::LinkLocal,
                [0 | 10 | 127 | 224.., ..] | [100, 64..=127, ..] | [172, 16..=31, ..] => Self::Private,
                [192, 168, ..] | [192, 0, 0, _] | [198, 18..=19, ..] => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) => match address.segments() {
                [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] => Self::LinkLocal,
                // NAT64 and 6to4 carry an IPv4 address.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                    Self::of(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
                }
                [0x2000..=0x3fff, ..] => Self::Public,
                _ => Self::Private,
            },
        }
    }
}

/// One entry.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pattern {
    host: Host,
    /// Whether it stands for the names under `host`, and not for `host` itself.
    wildcard: bool,
    pub port: Option<u16>,
}

impl Pattern {
    pub fn parse(entry: &str) -> Result<Self, String> {
        let wrong = |remedy: &str| format!("{entry:?} is not a host: {remedy}");
        if entry.contains('@') {
            return Err("a host takes no user name or password; write it like \"example.com\"".to_owned());
        }
        if entry.contains('/') {
            return Err(wrong("leave out the scheme and the path, as in \"example.com\""));
        }
        if entry == "*" || entry == OPEN {
            return Err(wrong("only `network = \"open\"` allows every host"));
        }
        if entry.parse::<Ipv6Addr>().is_ok() {
            return Err(wrong("put an IPv6 address in brackets, as in \"[::1]:8080\""));
        }
        if !entry.is_ascii() {
            return Err(wrong("write an international name in its \"xn--\" form"));
        }
        let (name, port) = match entry.rsplit_once(':').filter(|_| !entry.ends_with(']')) {
            Some((name, port)) => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (name, Some(port.ok_or_else(|| wrong("a port is a number from 1 to 65535"))?))
            }
            None => (entry, None),
        };
        let under = name.strip_prefix("*.");
        match Host::parse(under.unwrap_or(name)) {
            Some(host) if under.is_none() || matches!(host, Host::Name(_)) => {
                Ok(Self { host, wildcard: under.is_some(), port })
            }
            _ => Err(wrong("write it like \"example.com\", \"*.example.com\" or \"example.com:8080\"")),
        }
    }

    pub fn matches(&self, target: &Target) -> bool {
        let port = self.port.map_or(matches!(target.port, 80 | 443), |port| port == target.port);
        port && match (&self.host, &target.host) {
            (Host::Name(parent), Host::Name(name)) if self.wildcard => {
                name.strip_suffix(parent.as_str()).is_some_and(|front| front.ends_with('.'))
            }
            (own, other) => own == other,
        }
    }

    /// The most sensitive addresses to which a match may lead. Whoever controls a name chooses its address.
    pub fn reach(&self) -> Zone {
        match self.host {
            Host::Name(_) if self.wildcard => Zone::Public,
            Host::Name(_) => Zone::Private,
            Host::Address(_) => Zone::LinkLocal,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_matches_its_own_hosts_and_ports_only() {
        for (entry, host, port, expected) in [
            ("example.com", "EXAMPLE.com.", 443, true),
            ("example.com", "example.com", 80, true),
            ("example.com", "example.com", 22, false),
            ("example.com", "www.example.com", 443, false),
            ("example.com:8080", "example.com", 443, false),
            ("*.example.com", "a.b.example.com", 443, true),
            ("*.example.com", "example.com", 443, false),
            ("*.example.com", "badexample.com", 443, false),
            ("[::1]:81", "[0:0::1]", 81, true),
            ("10.0.0.1", "[::ffff:10.0.0.1]", 80, true),
        ] {
            let target = Target { host: Host::parse(host).unwrap(), port };
            assert_eq!(Pattern::parse(entry).unwrap().matches(&target), expected, "{entry} and {target}");
        }
    }

    #[test]
    fn a_wildcard_reaches_no_private_address_and_only_a_literal_reaches_a_link_local_one() {
        for (address, by_wildcard, by_name) in [
            ("203.0.113.9", true, true),
            ("2001:db8::1", true, true),
            ("10.1.2.3", false, true),
            ("127.0.0.1", false, true),
            ("0.0.0.0", false, true),
            ("100.64.0.1", false, true),
            ("::1", false, true),
            ("fc00::1", false, true),
            ("::ffff:192.168.0.1", false, true),
            ("64:ff9b::a00:1", false, true),
            ("169.254.0.9", false, false),
            ("::ffff:169.254.0.9", false, false),
            ("fe80::1", false, false),
        ] {
            let reaches = |entry| Zone::of(address.parse().unwrap()) <= Pattern::parse(entry).unwrap().reach();
            let found = (reaches("*.example.com"), reaches("example.com"), reaches("169.254.0.9"));
            assert_eq!(found, (by_wildcard, by_name, true), "{address}");
        }
    }

    #[test]
    fn a_misspelt_entry_gets_a_remedy() {
        for (entry, remedy) in [
            ("https://example.com", "scheme"),
            ("*", "open"),
            ("example.com:0", "port"),
            ("::1", "brackets"),
            ("a.*.com", "*.example.com"),
            ("2130706433", "example.com"),
            ("", "example.com"),
        ] {
            assert!(check_network_entry(entry).unwrap_err().contains(remedy), "{entry}");
        }
        assert!(check_network_entry("open").is_ok() && check_secret_host("open").is_err());
    }

    #[test]
    fn whatever_parses_as_a_host_is_matched_by_the_entry_suggested_for_it() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces = ["a", "B", ".", "*", ":", "[", "]", "1", "0x", "-", "é", "::", "1.2.3.4", " "];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let _ = Pattern::parse(&text);
            if let Some(host) = Host::parse(&text) {
                let target = Target { host, port: random.u16(79..82) };
                assert!(Pattern::parse(&target.entry()).unwrap().matches(&target), "{text}");
            }
        }
    }
}
