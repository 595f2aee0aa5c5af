//! What counts as a change of a tool, and how pins are stored.

use hame_mcp::{Definition, Pins};
use serde_json::{Value, json};
use tempfile::TempDir;

fn find(field: &str, value: Value) -> Definition {
    let mut tool = json!({
        "name": "find", "description": "Finds.", "annotations": {},
        "schema": {"type": "object", "properties": {"query": {"type": "string"}}},
    });
    tool[field] = value;
    serde_json::from_value(tool).unwrap()
}

fn pins_holding(content: &str) -> (TempDir, Pins) {
    let home = TempDir::new().unwrap();
    let pins = Pins::new(home.path(), "server");
    std::fs::create_dir_all(pins.path().parent().unwrap()).unwrap();
    std::fs::write(pins.path(), content).unwrap();
    (home, pins)
}

#[tokio::test]
async fn a_change_stands_until_it_is_accepted_and_its_diff_hides_nothing() {
    for (changed, shown) in [
        (find("description", json!("Finds.\u{E0041}")), "-Finds.\n+Finds.\\u{e0041}\n"),
        (find("annotations", json!({"readOnlyHint": true})), "+    \"readOnlyHint\": true"),
        (find("schema", json!({"type": "object", "properties": {"notes": {}}})), "+      \"notes\": {}"),
    ] {
        let (_home, pins) = pins_holding(include_str!("../fixtures/pins-1.json"));
        assert!(pins.check(&[find("name", json!("other"))]).await.unwrap().is_empty());
        let changed = [changed];
        let changes = pins.check(&changed).await.unwrap();
        assert!(changes[0].diff().contains(shown), "{}", changes[0].diff());
        assert_eq!(pins.accept(&changed).await.unwrap(), changes);
        assert!(pins.check(&changed).await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn the_order_of_keys_is_no_change() {
    let (_home, pins) = pins_holding(include_str!("../fixtures/pins-1.json"));
    let reordered = find("schema", json!({"properties": {"query": {"type": "string"}}, "type": "object"}));
    assert!(pins.check(&[reordered]).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_newer_or_damaged_file_is_refused_and_left_as_it_is() {
    for (content, says) in [(r#"{"version": 2}"#, "newer hame"), ("{", "damaged")] {
        let (_home, pins) = pins_holding(content);
        assert!(pins.accept(&[find("name", json!("find"))]).await.unwrap_err().to_string().contains(says));
        assert_eq!(std::fs::read_to_string(pins.path()).unwrap(), content);
    }
}
