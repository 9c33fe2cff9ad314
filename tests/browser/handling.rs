//! Using the page by keyboard, and on a phone.

use crate::browser::{Browser, DESKTOP, PHONE};
use crate::scene::{ENTER, TAB, browse, furnish, spend, start_export, three_nodes};

#[track_caller]
fn tab_to(page: &Browser, selector: &str) {
    let is_reached = (0..40).any(|_| {
        page.press(TAB);
        page.has_focus(selector)
    });
    assert!(is_reached, "Tab does not reach {selector}");
    let outline = page.evaluate("getComputedStyle(document.activeElement).outlineStyle");
    assert_eq!(outline, "solid", "{selector} does not show its focus");
}

#[test]
fn the_keyboard_does_everything_and_no_update_gets_in_its_way() {
    let cluster = three_nodes();
    let node = &cluster[0];
    spend(node, "first", 500);
    spend(node, "second", 400);
    let page = Browser::open(node);
    page.sees("#nearest", "second");

    // A row keeps the focus as it moves up its list, and down again.
    tab_to(&page, "#nearest tr:nth-child(2) button");
    spend(node, "second", 200);
    page.sees("#nearest tbody tr:first-child", "second");
    assert!(page.has_focus("#nearest tr:first-child button"));
    spend(node, "first", 200);
    page.sees("#nearest tbody tr:first-child", "first");
    page.press(ENTER);
    page.sees("#account", "second Not a stored account");

    // What is being typed stays, while the same panel changes.
    tab_to(&page, "#account-id");
    page.press("fir");
    spend(node, "second", 1);
    page.sees("#account", "601 of 1,000");
    page.press(&format!("st{ENTER}"));
    page.sees("#account", "700 of 1,000");

    tab_to(&page, "#policy summary");
    page.press(ENTER);
    page.sees("#policy-text", "[plans.pro]");

    tab_to(&page, "#operation");
    page.press(&format!("search{TAB}fir"));
    page.lets_time_pass();
    page.press(&format!("st{TAB}50{ENTER}"));
    page.sees("#check", "Would be admitted. Nothing was spent.");
    assert_eq!(node.usage("monthly?account=first")["used"], 700);

    tab_to(&page, "#dry-run");
    page.press(&format!(" {TAB}{ENTER}"));
    page.sees("#check", "Admitted. It cost 50 units.");
    assert_eq!(node.usage("monthly?account=first")["used"], 750);
}

#[test]
fn a_phone_needs_no_sideways_scroll_in_light_or_dark() {
    let cluster = three_nodes();
    furnish(&cluster[0]);
    browse(&cluster[1], 50);
    let longest = "W".repeat(1024);
    spend(&cluster[0], &longest, 975);
    start_export(&cluster[0], &longest);
    for number in 0..5 {
        spend(&cluster[0], &format!("trial_{number}"), 10 + number);
    }
    let page = Browser::open(&cluster[0]);
    page.sees("#nearest", "Show the nearest 12");
    assert_eq!(page.texts("#nearest tbody tr").len(), 8);
    page.resize(PHONE);
    page.click("#nearest [data-fold]");
    assert_eq!(page.texts("#nearest tbody tr").len(), 12);
    page.click("#nearest [data-fold]");
    page.click("#nearest td button");
    page.sees("#account", "1,000 of 1,000");
    page.click("#operation [value=search]");
    page.fill("[data-path='keys.account']", &format!("org_5519{ENTER}"));
    page.sees("#check", "Would be admitted");

    let mut backgrounds = Vec::new();
    for scheme in ["light", "dark"] {
        page.prefer(scheme);
        backgrounds.push(page.evaluate("getComputedStyle(document.body).backgroundColor"));
        for (name, size) in [("phone", PHONE), ("desktop", DESKTOP)] {
            page.resize(size);
            page.photograph(&format!("{name}-{scheme}"), "main");
        }
    }
    assert_ne!(backgrounds[0], backgrounds[1]);

    page.click("#check summary");
    page.click("#policy summary");
    page.fits_narrow_screens();
}
