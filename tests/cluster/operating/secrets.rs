//! The address of the webhooks is a secret, which a token that only reads is not shown.

use serde_json::json;

use super::{POLICY, call};
use crate::support::cluster::Cluster;

#[test]
fn only_an_admin_sees_where_webhooks_go() {
    let flags = ["--admin-token=admin", "--webhook-secret=whsec_czNjcmV0"].map(String::from);
    let cluster = Cluster::new(1, POLICY).with_command(|_, it| it.extend(flags.clone()));
    let cluster = cluster.started();
    let send = |token: &str, line: &str, body| call(&cluster[0], token, line, body);
    let reader = json!({"name": "support", "role": "read"});
    let reader = send("admin", "POST /v1/tokens", reader).string("/token");
    let texts = [
        format!("{POLICY}[notify]\nurl = 'http://127.0.0.1:1/hush'\n"),
        format!("notify = {{ url = \"http://127.0.0.1:1/hush\\u0032\" }}\n{POLICY}"),
    ];
    for text in texts {
        send("admin", "PUT /v1/policy", json!(text)).is(200);
        for path in ["policy", "policy/versions/2", "overview/policy"] {
            let read = |token| send(token, &format!("GET /v1/{path}"), json!(null)).is(200);
            let [whole, shown] = ["admin", &reader].map(|it| read(it).text);
            assert!(whole.contains("hush"), "{whole}");
            assert!(
                shown.contains("[operations]") && !shown.contains("hush"),
                "{shown}"
            );
        }
    }
    let trail = send(&reader, "GET /v1/audit", json!(null)).is(200);
    assert!(!trail.text.contains("hush"));
    let shown = send(&reader, "GET /v1/policy", json!(null)).text;
    send("admin", "PUT /v1/policy", json!(shown)).is(400);
}
