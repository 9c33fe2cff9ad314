//! The token, and what the page may load.

use crate::browser::Browser;
use crate::scene::{ADMIN, CHECK, ENTER, guarded, three_nodes};

#[test]
fn the_page_asks_for_a_token_and_keeps_it_out_of_urls() {
    let cluster = guarded();
    let page = Browser::open(&cluster[0]);
    page.sees("#gate", "This node needs a token");
    assert_eq!(page.text("#gate-problem, #board"), "");

    page.press(&format!("a-guess{ENTER}"));
    page.sees("#gate-problem", "does not know that token");
    page.press(&format!("{CHECK}{ENTER}"));
    page.sees("#gate-problem", "That is a check token");
    page.photograph("token", "main");
    page.press(&format!("{ADMIN}{ENTER}"));
    page.sees("#tiles", "3 of 3 voters answering");
    page.sees("#reservations", "No reservation is open");
    page.sees_no("#gate");

    let urls = page.evaluate(
        "[location.href, ...performance.getEntriesByType('resource').map((entry) => entry.name)]",
    );
    let urls: Vec<String> = serde_json::from_value(urls).unwrap();
    assert!(urls.iter().any(|url| url.ends_with("/v1/overview")));
    let own = format!("http://{}/", cluster[0].address);
    for url in urls {
        assert!(url.starts_with(&own) && !url.contains("s3cret"), "{url}");
    }

    // A reload keeps the token, until it is forgotten.
    page.visit(&cluster[0], "/ui/");
    page.sees("#tiles", "Held");
    page.click("#forget");
    page.sees("#gate", "This node needs a token");
    assert_eq!(
        page.evaluate("sessionStorage.length + localStorage.length"),
        0
    );
}

#[test]
fn a_node_with_no_token_asks_for_none() {
    let cluster = three_nodes();
    let page = Browser::open(&cluster[0]);
    page.sees("#tiles", "Held");
    page.sees("#nearest", "No quota that has a limit has been used");
    assert_eq!(page.text("#gate, #forget"), "");
    page.photograph("empty", "main");
}

#[test]
fn the_files_need_no_token_and_the_figures_do() {
    let cluster = guarded();
    for (path, media_type) in [
        ("/ui", "text/html"),
        ("/ui/scripts/main.js", "text/javascript"),
        ("/ui/styles/base.css", "text/css"),
    ] {
        let file = cluster[0].get(path).is(200);
        assert!(file.header("content-type").unwrap().starts_with(media_type));
        let policy = file.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'; script-src 'self';"));
        assert!(!policy.contains("unsafe"), "{policy}");
    }
    for route in [
        "",
        "/highlights",
        "/policy",
        "/usage?account=a",
        "/spending?account=a",
    ] {
        let path = format!("/v1/overview{route}");
        let with =
            |token| (cluster[0].client()).send("GET", &path, &[("quorate-token", token)], "");
        cluster[0].get(&path).fails(401, "unauthorized");
        with(CHECK).unwrap().fails(403, "forbidden");
        with(ADMIN).unwrap().is(200);
    }
}
