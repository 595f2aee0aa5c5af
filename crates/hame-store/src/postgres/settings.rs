//! Reads a `postgres://` URL. No message here repeats a part of it that could be the password.

use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{Check, TlsFiles};

const DEFAULT_CONNECTIONS: usize = 8;
const DEFAULT_LEASE: Duration = Duration::from_secs(15);
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// A server that is silent for this long, even to TCP's probes, is taken for gone.
const SILENCE: Duration = Duration::from_secs(30);

pub(super) struct Settings {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// The URL without its user, password and parameters.
    pub place: String,
    /// The password, as it is and as the URL spells it.
    pub secrets: Vec<String>,
    pub connections: usize,
    pub lease: Duration,
}

/// The parameters that `tokio-postgres` does not know, or knows in part.
#[derive(Default)]
struct OwnParameters {
    ssl_mode: Option<String>,
    files: TlsFiles,
    connections: Option<usize>,
    lease: Option<Duration>,
}

impl Settings {
    pub fn parse(url: &str) -> Result<Self, String> {
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err("it must begin with postgres:// or postgresql://".into());
        }
        let credentials = url.rsplit_once('@').map_or("", |(before, _)| before);
        if credentials.contains(['@', '?']) {
            return Err("in a user, password or parameter, write @ as %40 and ? as %3F".into());
        }
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let mut secrets: Vec<String> = credentials.splitn(3, ':').skip(2).map(str::to_owned).collect();
        let mut own = OwnParameters::default();
        let mut passed_on = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (key, value) = parameter.split_once('=').ok_or("a parameter has no value")?;
            if key == "password" {
                secrets.push(value.into());
            }
            if !own.take(key, &percent_decode_str(value).decode_utf8_lossy())? {
                passed_on.push(parameter);
            }
        }

        let parsed = format!("{address}?{}", passed_on.join("&")).parse::<Config>();
        let mut config = parsed.map_err(|error| super::pool::describe(&error))?;
        fill_defaults(&mut config);
        secrets.extend(config.get_password().map(|password| String::from_utf8_lossy(password).into_owned()));
        let (mode, check) = own.security(&config)?;
        config.ssl_mode(mode);
        Ok(Self {
            tls: MakeRustlsConnect::new(own.files.client_config(check)?),
            place: place(&config),
            config,
            secrets,
            connections: own.connections.unwrap_or(DEFAULT_CONNECTIONS),
            lease: own.lease.unwrap_or(DEFAULT_LEASE),
        })
    }

    /// How long connecting may take, with the handshake and every host of the URL.
    pub fn connect_time(&self) -> Duration {
        let for_each_host = self.config.get_connect_timeout().unwrap_or(&CONNECT_TIME);
        for_each_host.saturating_mul(self.config.get_hosts().len().max(1) as u32)
    }
}

impl OwnParameters {
    /// Says whether the parameter is one of these.
    fn take(&mut self, key: &str, value: &str) -> Result<bool, String> {
        let number = || {
            let number = value.parse::<u16>().ok().filter(|number| (1..=3600).contains(number));
            number.ok_or_else(|| format!("{key} must be a whole number from 1 to 3600"))
        };
        match key {
            "sslmode" => self.ssl_mode = Some(value.into()),
            "sslrootcert" => self.files.roots = (value != "system").then(|| value.into()),
            "sslcert" => self.files.certificate = Some(value.into()),
            "sslkey" => self.files.key = Some(value.into()),
            "max_connections" => self.connections = Some(number()?.into()),
            "lease_seconds" => self.lease = Some(Duration::from_secs(number()?.into())),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// A mode means what it does to `psql`. The default is stricter: what leaves this machine is verified.
    fn security(&self, config: &Config) -> Result<(SslMode, Check), String> {
        let has_roots = self.files.roots.is_some();
        let needs_none = is_on_this_machine(config) && !has_roots && self.files.certificate.is_none();
        let if_given_roots = if has_roots { Check::Authority } else { Check::Nothing };
        match self.ssl_mode.as_deref() {
            None if needs_none => Ok((SslMode::Prefer, Check::Nothing)),
            None | Some("verify-full") => Ok((SslMode::Require, Check::AuthorityAndName)),
            Some("verify-ca") => Ok((SslMode::Require, Check::Authority)),
            Some("require") => Ok((SslMode::Require, if_given_roots)),
            Some("prefer" | "allow") => Ok((SslMode::Prefer, if_given_roots)),
            Some("disable") => Ok((SslMode::Disable, Check::Nothing)),
            Some(_) => Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into()),
        }
    }
}

fn fill_defaults(config: &mut Config) {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host("localhost");
    }
    if config.get_password().is_none()
        && let Ok(password) = std::env::var("PGPASSWORD")
    {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("hame");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIME);
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(SILENCE);
    }
    config.keepalives_idle(config.get_keepalives_idle().min(SILENCE / 2));
    config.keepalives_interval(config.get_keepalives_interval().unwrap_or(SILENCE / 6));
}

fn is_on_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()),
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn place(config: &Config) -> String {
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name.clone(),
        Some(Host::Unix(folder)) => folder.display().to_string(),
        None => config.get_hostaddrs().first().map(IpAddr::to_string).unwrap_or_default(),
    };
    let port = config.get_ports().first().unwrap_or(&5432);
    let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
    format!("postgres://{host}:{port}/{database}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_on_this_machine_may_do_without_tls_by_default() {
        for (url, mode) in [
            ("postgres://localhost/shop", SslMode::Prefer),
            ("postgres://[::1]:5433/shop", SslMode::Prefer),
            ("postgresql:///shop?host=/run/postgresql", SslMode::Prefer),
            ("postgres://db.invalid/shop", SslMode::Require),
            ("postgres://localhost,db.invalid/shop", SslMode::Require),
            ("postgres://localhost/shop?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://db.invalid/shop?sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(Settings::parse(url).unwrap().config.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn no_password_shows_in_a_place_or_an_error() {
        let pieces = ["@", ":", "/", "?", "&", "=", "%", "%40", "#", ",", "[", "é", "hunter"];
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let password: String = (0..random.usize(1..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let url = format!("postgres://desk:{password}@localhost/shop");
            let shown = match Settings::parse(&url) {
                Ok(settings) => {
                    assert!(settings.secrets.contains(&password), "{url}");
                    settings.place
                }
                Err(problem) => problem,
            };
            assert!(!shown.contains("hunter"), "{url} gives {shown}");
        }
    }
}
