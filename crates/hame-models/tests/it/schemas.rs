//! Schemas reach each provider in the form that it accepts.

use serde_json::{Value, json};

use crate::conversation::{start, tool};
use crate::server::refusal;

async fn as_sent(model: &str, schema: Value) -> Value {
    let (mut conversation, server) = start(model).await;
    conversation.tools = vec![tool("grep", schema)];
    conversation.step().await;
    let sent = &server.last().body["tools"][0];
    sent["function"].get("parameters").or(sent.get("parameters")).unwrap_or(&sent["input_schema"]).clone()
}

#[tokio::test]
async fn any_schema_becomes_an_object_with_properties() {
    for schema in [json!(true), json!({}), json!({"type": "object", "properties": null})] {
        assert_eq!(as_sent("mistral/test", schema).await, json!({"type": "object", "properties": {}}));
    }
}

#[tokio::test]
async fn alternatives_at_the_root_are_merged_and_arrays_get_items() {
    let schema = json!({
        "allOf": [{"properties": {"tags": {"type": "array"}}, "required": ["tags"]}],
        "oneOf": [{"properties": {"by": {"const": "id"}}, "required": ["by"]}, {"properties": {"by": {"const": "name"}}}],
    });
    let properties =
        json!({"tags": {"type": "array", "items": {}}, "by": {"anyOf": [{"const": "id"}, {"const": "name"}]}});
    for model in ["anthropic/test", "openai/test"] {
        let expected = json!({"type": "object", "properties": properties, "required": ["tags"]});
        assert_eq!(as_sent(model, schema.clone()).await, expected);
    }
}

#[tokio::test]
async fn every_one_of_many_alternatives_by_reference_is_offered() {
    let action = |n: usize| json!({"properties": {n.to_string(): {"type": "string"}}});
    let definitions: Value = (0..40).map(|n| (n.to_string(), action(n))).collect();
    let references: Value = (0..40).map(|n| json!({"$ref": format!("#/$defs/{n}")})).collect();
    let sent = as_sent("anthropic/test", json!({"oneOf": references, "$defs": definitions})).await;
    assert_eq!(sent["properties"].as_object().unwrap().len(), 40);
}

#[tokio::test]
async fn gemini_gets_no_references_and_no_keywords_that_it_refuses() {
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "additionalProperties": false,
        "required": ["const", "absent"],
        "properties": {
            "const": {"const": "x"},
            "size": {"type": ["integer", "null"], "enum": [1, 2], "description": "How many."},
            "tree": {"$ref": "#/$defs/tree"},
        },
        "$defs": {"tree": {"type": "array", "items": {"$ref": "#/$defs/tree"}}},
    });
    let properties = json!({
        "const": {"type": "string", "enum": ["x"]},
        "size": {"type": "integer", "nullable": true, "description": "How many. (enum: [1,2])"},
        "tree": {"type": "array", "items": {}},
    });
    let expected = json!({"type": "object", "required": ["const"], "properties": properties});
    assert_eq!(as_sent("gemini/test", schema).await, expected);
}

#[tokio::test]
async fn references_that_multiply_are_inlined_only_so_far() {
    let level =
        |n: usize| (0..10).map(|k| (k.to_string(), json!({"$ref": format!("#/$defs/{}", n + 1)}))).collect::<Value>();
    let definitions: Value =
        (0..30).map(|n| (n.to_string(), json!({"type": "object", "properties": level(n)}))).collect();
    let sent = as_sent("gemini/test", json!({"$ref": "#/$defs/0", "$defs": definitions})).await.to_string();
    assert!((1000..300_000).contains(&sent.len()) && !sent.contains("$ref"));
}

#[tokio::test]
async fn the_providers_own_mode_is_used_where_it_leaves_tools_usable() {
    let schema = json!({"type": "object", "properties": {"failed": {"type": "integer", "minimum": 0}}});
    let failed = json!({"type": "integer", "description": "(minimum: 0)"});
    let closed = json!({"type": "object", "properties": {"failed": failed}, "additionalProperties": false});
    let map = json!({"type": "object", "additionalProperties": {"type": "integer"}});
    for (model, has_tools, given, pointer, expected) in [
        ("anthropic/test", true, &schema, "/output_config/format/schema", Some(&closed)),
        ("anthropic/test", true, &map, "/output_config", None),
        ("openai/test", true, &schema, "/text/format/schema", Some(&schema)),
        ("mistral/test", true, &schema, "/response_format", None),
        ("mistral/test", false, &schema, "/response_format/json_schema/schema", Some(&schema)),
    ] {
        let (mut conversation, server) = start(model).await;
        conversation.tools.retain(|_| has_tools);
        conversation.output_schema = Some(given.clone());
        conversation.step().await;
        assert_eq!(server.last().body.pointer(pointer), expected, "{model}");
        if expected.is_some() {
            server.plays([refusal(400, "Too complex")]);
            conversation.step().await;
            assert_eq!(server.last().body.pointer(pointer), None, "{model}");
        }
    }
}

#[tokio::test]
async fn the_keywords_of_older_drafts_are_respelt() {
    let old =
        json!({"type": "integer", "minimum": 0, "exclusiveMinimum": true, "exclusiveMaximum": false, "required": true});
    let sent = as_sent("anthropic/test", json!({"type": "object", "properties": {"ttl": old}})).await;
    assert_eq!(sent["properties"]["ttl"], json!({"type": "integer", "exclusiveMinimum": 0}));
}

#[tokio::test]
async fn a_tool_that_the_server_refuses_costs_only_itself() {
    let schema = |name: &str| json!({"type": "object", "properties": {name: {"type": "string"}}});
    for (model, words) in [
        ("anthropic/test", "tools.1.custom.input_schema: JSON schema is invalid"),
        ("openai/test", "Invalid schema for function 'odd': 'x' is not valid"),
        ("gemini/test", "Invalid value at 'tools[0].function_declarations[1].parameters'"),
    ] {
        for refusals in [1, 2] {
            let (mut conversation, server) = start(model).await;
            conversation.tools = vec![tool("grep", schema("fine")), tool("odd", schema("strange"))];
            server.plays(vec![refusal(400, words); refusals]);
            conversation.step().await;
            conversation.step().await;
            let tools = server.last().body["tools"].to_string();
            assert!(tools.contains("\"fine\":") && !tools.contains("\"strange\":"), "{tools}");
            assert_eq!(tools.contains("strange"), refusals == 1, "its schema is first tried as text");
            assert!(matches!(&conversation.notices[..], [notice] if notice.contains("odd")));
        }
    }
}
