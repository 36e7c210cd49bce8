//! The socket and the ports of `run` and `serve`: gRPC, the page and the metrics. They are set up in
//! three steps: `check` reads the options, `bind` opens the sockets, and `serve` answers on them.

use std::{convert::Infallible, future, io, net::SocketAddr, path::PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use tokio::net::TcpListener;

use super::{
    accounts, address,
    address::Address,
    defaults::DEFAULT_SOCKET,
    page, report,
    review::{Review, certificate_and_key, names, require},
    usage::Usage,
};
use crate::{
    api,
    api::{Service, Socket},
    net::{Access, Listener, Token, tls},
    web,
};

const SHORTEST_GOOD_TOKEN: usize = 16;

#[derive(Args)]
#[command(next_help_heading = "Serving")]
pub struct ListenerArguments {
    /// Where gRPC is served, to this user and to --socket-group
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Let the members of this group, by name or id, use the socket too. They can read all profiles
    #[arg(long, value_name = "GROUP", value_parser = accounts::name_or_id)]
    socket_group: Option<String>,
    /// Also serve gRPC over TCP, for --server: an address such as 0.0.0.0:7098, or a port on loopback
    #[arg(long, value_name = "ADDR", value_parser = address::for_grpc)]
    listen: Option<Address>,
    /// Where the web page and /metrics are served: an address, a port on loopback, or off [default:
    /// 127.0.0.1:7097, or a free port if that is taken]
    #[arg(long, value_name = "ADDR|off", value_parser = address::for_page)]
    http: Option<Address>,
    /// Also serve /metrics alone, without TLS or a token: an address such as 0.0.0.0:7099, or a port
    /// on loopback. They name no process or function
    #[arg(long, value_name = "ADDR", value_parser = address::for_metrics)]
    metrics: Option<Address>,
    /// Encrypt --listen and --http with this certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Require of clients a certificate that this authority signed
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Require of clients the token in this file [default: the one in PROFILER_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Allow the network to be used without encryption or authentication
    #[arg(long)]
    insecure: bool,
}

pub struct Checked {
    arguments: ListenerArguments,
    socket_group: Option<u32>,
    tls: Option<tls::Server>,
    /// `None` if neither a token nor client certificates are configured.
    access: Option<Access>,
}

pub struct Listeners {
    socket: Socket,
    /// The listener of `--listen`, and its URL.
    port: Option<(Listener, String)>,
    page: Option<web::Server>,
    /// Likewise for `--metrics`.
    metrics: Option<(Listener, String)>,
}

impl ListenerArguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        let certificate = ("--tls-cert", self.tls_cert.is_some());
        let key = ("--tls-key", self.tls_key.is_some());
        let client_ca = ("--tls-client-ca", self.tls_client_ca.is_some());
        let token = ("--token-file", self.token_file.is_some());
        let insecure = ("--insecure", self.insecure);
        certificate_and_key(certificate, key)?;
        require(&[client_ca], certificate, "client certificates are a part of TLS")?;

        let grpc = self.listen.and_then(Address::get);
        if let (Some(grpc), Some(Address::At(page))) = (grpc, self.http) {
            ensure!(
                !address::overlap(grpc, page),
                Usage(format!(
                    "--listen {grpc} cannot be used with --http {page}: gRPC and the page each need a port of their own"
                ))
            );
        }
        if let Some(metrics) = self.metrics.and_then(Address::get) {
            for (option, other) in [("--listen", self.listen), ("--http", self.http)] {
                let other = other.and_then(Address::get);
                ensure!(
                    other.is_none_or(|other| !address::overlap(metrics, other)),
                    Usage(format!(
                        "--metrics {metrics} cannot be used with {option} on that port: each needs its own"
                    ))
                );
            }
        }
        let protections = [certificate, key, client_ca, token];
        if grpc.is_none() && !self.serves_page() {
            review.no_effect(
                &[&protections[..], &[insecure]].concat(),
                "with --http off unless --listen has an address",
                "profiles are served only on the socket, and its file mode protects them",
            );
        } else if !self.insecure_matters(review.has_token_variable) {
            let mut given = names(&protections);
            given.extend(names(&[("PROFILER_TOKEN", review.has_token_variable)]));
            let when = format!("with {}", given.join(" and "));
            review.no_effect(
                &[insecure],
                &when,
                "it does not turn off protection that is configured",
            );
        }
        Ok(())
    }

    fn serves_page(&self) -> bool {
        self.http != Some(Address::Off)
    }

    /// Whether `--insecure` would change anything in `check` or `bind`.
    fn insecure_matters(&self, has_token_variable: bool) -> bool {
        let has_tls = self.tls_cert.is_some();
        let has_credentials =
            has_token_variable || self.token_file.is_some() || self.tls_client_ca.is_some();
        let [grpc, page] = [self.listen, self.http].map(|address| address.and_then(Address::get));
        let is_exposed = [grpc, page].iter().flatten().any(|address| !address.ip().is_loopback());

        let allows_exposure = is_exposed && !(has_tls && has_credentials);
        let admits_other_users = grpc.is_some() && !has_credentials;
        let allows_any_host_name = self.serves_page() && !has_tls;
        allows_exposure || admits_other_users || allows_any_host_name
    }

    /// Reads the token and the certificates, and refuses an address that would be unprotected. This
    /// has no side effects, so it can run before anything is started.
    pub fn check(self) -> Result<Checked> {
        let token = Token::configured(self.token_file.as_deref())?;
        if token.as_ref().is_some_and(|token| token.expose().len() < SHORTEST_GOOD_TOKEN) {
            report::say("warning: the token is short enough to guess: try `openssl rand -hex 32`");
        }
        let by_certificate = self.tls_client_ca.as_ref().map(|_| Access::Connected);
        let access = token.map(Access::Token).or(by_certificate);
        for (option, address) in [("--listen", self.listen), ("--http", self.http)] {
            if let Some(address) = address.and_then(Address::get) {
                self.check_exposure(option, address, access.is_some())?;
            }
        }
        let tls = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(certificate, key)| {
            tls::Server::new(tls::Identity { certificate, key }, self.tls_client_ca.as_deref())
        });
        let socket_group = self.socket_group.as_deref().map(accounts::group_id).transpose();
        let socket_group =
            socket_group.map_err(|error| Usage(format!("--socket-group: {error}")))?;
        Ok(Checked { tls: tls.transpose()?, access, socket_group, arguments: self })
    }

    fn check_exposure(
        &self,
        option: &str,
        address: SocketAddr,
        has_credentials: bool,
    ) -> Result<()> {
        let lacks = [
            self.tls_cert.is_none().then_some("encryption (--tls-cert and --tls-key)"),
            (!has_credentials)
                .then_some("authentication (--token-file, PROFILER_TOKEN or --tls-client-ca)"),
        ];
        let lacks = Vec::from_iter(lacks.into_iter().flatten()).join(" or ");
        if address.ip().is_loopback() || lacks.is_empty() {
            return Ok(());
        }
        let problem = format!("{option} {address} is open to other hosts without {lacks}");
        let port = address.port();
        ensure!(
            self.insecure,
            Usage(format!(
                "{problem}\nAdd that; or listen on 127.0.0.1:{port}, and from another machine run \
                 `ssh -L {port}:127.0.0.1:{port} HOST`; or accept the risk with --insecure"
            ))
        );
        report::say(&format!("warning: {problem}"));
        Ok(())
    }
}

impl Checked {
    pub async fn bind(self) -> Result<Listeners> {
        let Self { arguments, socket_group, tls, access } = self;
        let acceptor = |protocol| tls.as_ref().map(|server| server.acceptor(protocol));
        let url = |listener: &TcpListener| {
            listener.local_addr().map(|address| url(address, tls.is_some()))
        };
        let socket = Socket::bind(&arguments.socket)?;
        if let Some(group) = socket_group {
            share(&socket, group)?;
        }

        let mut port = None;
        if let Some(address) = arguments.listen.and_then(Address::get) {
            let listener = TcpListener::bind(address).await.map_err(|error| {
                anyhow!("cannot listen on {address}: {error}; choose another --listen")
            })?;
            let url = url(&listener)?;
            let access = match &access {
                Some(access) => access.clone(),
                None if arguments.insecure => {
                    report::say(&format!("warning: whoever can reach {url} can read all profiles"));
                    Access::Connected
                }
                // Every user of the host can reach loopback, so we let in only our own user and root.
                None => Access::OwnUser,
            };
            port = Some((Listener::tcp(listener, acceptor("h2"), access), url));
        }

        let mut metrics = None;
        if let Some(address) = arguments.metrics.and_then(Address::get) {
            let listener = TcpListener::bind(address).await.map_err(|error| {
                anyhow!("cannot listen on {address}: {error}; choose another --metrics")
            })?;
            let url = self::url(listener.local_addr()?, false) + "/metrics";
            metrics = Some((Listener::tcp(listener, None, Access::Connected), url));
        }

        let page = page::listen(arguments.http).await?.map(|listener| {
            let site = match (&tls, arguments.insecure) {
                (Some(_), _) => web::Site::Encrypted,
                (None, true) => web::Site::Unencrypted,
                (None, false) => web::Site::Loopback,
            };
            web::Server::new(url(&listener)? + "/", listener, acceptor("http/1.1"), access, site)
        });
        Ok(Listeners { socket, port, page: page.transpose()?, metrics })
    }
}

impl Listeners {
    /// Says where the service is, and serves it until the future is dropped.
    pub async fn serve(self, service: Service) -> Result<()> {
        self.announce();
        // Only a client of the socket is given the link with the page's random token.
        let (link, url) =
            self.page.as_ref().map(|page| (page.link(), page.url.clone())).unwrap_or_default();
        let private = service.clone().with_page_url(link);
        let public = service.with_page_url(url);
        let port = self.port.as_ref().map(|(listener, _)| api::serve(listener, public.clone()));
        let metrics = self.metrics.as_ref().map(|it| web::serve_metrics(&it.0, public.clone()));
        let page = self.page.as_ref().map(|page| page.serve(public));
        tokio::select! {
            Err(error) = api::serve(&self.socket.listener, private) => Err(error),
            Err(error) = run_if_some::<Result<Infallible>>(port) => Err(error),
            never = run_if_some(page) => match never {},
            never = run_if_some(metrics) => match never {},
        }
    }

    fn announce(&self) {
        let sudo = if std::env::var_os("SUDO_USER").is_some() { "sudo " } else { "" };
        let profiler =
            format!("{sudo}{}", std::env::args_os().next().unwrap_or_default().display());
        let source = match &self.socket.path {
            path if path.as_os_str() == DEFAULT_SOCKET => String::new(),
            path => format!(" --socket {}", path.display()),
        };
        report::say("In another terminal, try:");
        for example in ["top", "ps", "export --last 1m -o flame.svg"] {
            report::say(&format!("  {profiler} {example}{source}"));
        }
        if let Some((_, url)) = &self.port {
            report::say(&format!("  {profiler} status --server {url}"));
        }
        if let Some((_, url)) = &self.metrics {
            report::say(&format!("Metrics are at {url}"));
        }
        if let Some(page) = &self.page {
            page::announce(page, &format!("{profiler} status{source}"));
        }
    }
}

fn share(socket: &Socket, group: u32) -> Result<()> {
    let path = &socket.path;
    // The default folder is ours alone, though systemd or an earlier run may have made it.
    socket.share(group, path.as_os_str() == DEFAULT_SOCKET).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::PermissionDenied => "; the daemon must be in it, or have CAP_CHOWN",
            _ => "",
        };
        anyhow!("cannot give {} to the group of --socket-group: {error}{advice}", path.display())
    })?;
    if let Some(folder) = socket.folder_closed_to(group) {
        report::say(&format!(
            "warning: the group of --socket-group cannot pass through {}: change that folder's \
             mode, or choose another --socket",
            folder.display()
        ));
    }
    Ok(())
}

async fn run_if_some<T>(work: Option<impl Future<Output = T>>) -> T {
    match work {
        Some(work) => work.await,
        None => future::pending().await,
    }
}

fn url(address: SocketAddr, is_encrypted: bool) -> String {
    let scheme = if is_encrypted { "https" } else { "http" };
    if !address.ip().is_unspecified() {
        return format!("{scheme}://{address}");
    }
    format!(
        "{scheme}://{}:{}",
        rustix::system::uname().nodename().to_string_lossy(),
        address.port()
    )
}
