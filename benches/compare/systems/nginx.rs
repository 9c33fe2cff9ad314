//! nginx `limit_req`: one host, in shared memory, forgotten on a restart.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::load::{KEY, Keys, Load, Protocol, Socket, get};
use crate::options::Options;
use crate::process::{Server, eventually, free_addresses};

pub struct Nginx {
    _server: Server,
    address: SocketAddr,
    _folder: TempDir,
}

impl Nginx {
    pub async fn start(options: &Options) -> Result<Nginx> {
        let ([address], folder) = (free_addresses()?, options.folder()?);
        // `return` would answer before `limit_req` runs, so the answer is `empty_gif`.
        let config = format!(
            "daemon off; worker_processes auto; pid nginx.pid; error_log stderr crit;
            events {{ worker_connections 1024; }}
            http {{
                access_log off; keepalive_requests 1000000000; limit_req_status 429;
                client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
                uwsgi_temp_path uwsgi; scgi_temp_path scgi;
                limit_req_zone $arg_key zone=wide:16m rate=1000000r/s;
                limit_req_zone $arg_key zone=tight:16m rate=1r/m;
                limit_req_zone $arg_key zone=second:256m rate=5r/s;
                limit_req_zone $arg_key zone=minute:256m rate=100r/m;
                limit_req_zone $arg_key zone=hour:256m rate=17r/m;
                server {{
                    listen {address} reuseport;
                    location /wide {{ limit_req zone=wide burst=1000000 nodelay; empty_gif; }}
                    location /tight {{ limit_req zone=tight; empty_gif; }}
                    location /second {{ limit_req zone=second burst=4 nodelay; empty_gif; }}
                    location /minute {{ limit_req zone=minute burst=99 nodelay; empty_gif; }}
                    location /hour {{ limit_req zone=hour burst=999 nodelay; empty_gif; }}
                }}
            }}"
        );
        std::fs::write(folder.path().join("nginx.conf"), config)?;
        let mut command = Command::new("nginx");
        command.arg("-p").arg(folder.path());
        command.args(["-c", "nginx.conf", "-e", "stderr"]);
        // A plain kill would leave its workers behind.
        let server = Server::start_with(command, folder.path(), "nginx", Signal::TERM)?;

        // nginx shows no count, so the check is that a location built the same way does refuse.
        let mut socket = eventually(async || Socket::open(address).await).await?;
        for status in ["HTTP/1.1 200", "HTTP/1.1 429"] {
            let reply = socket.http(get("/tight?key=k", "").as_bytes()).await?;
            ensure!(
                reply.starts_with(status.as_bytes()),
                "limit_req is not in force"
            );
        }
        Ok(Nginx {
            _server: server,
            address,
            _folder: folder,
        })
    }

    /// `wide` admits everything, and `tight` one request of a key in a minute. `second`, `minute` and
    /// `hour` admit 5, 100 and about 1,000 in that time.
    pub fn load(&self, location: &str, keys: Keys) -> Load {
        let request = get(&format!("/{location}?key={KEY}"), "");
        Load::new(Protocol::Http, &[self.address], [request], keys)
    }
}
