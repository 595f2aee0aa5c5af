//! What fits, what is said of what does not, and what is converted.

use fastrand::Rng;
use serde_json::{Value, json};

use super::Schema;

fn misfit(schema: &Value, value: &Value) -> Option<String> {
    Schema::compile(schema).unwrap().misfit(value)
}

#[test]
fn each_keyword_takes_one_value_and_says_why_it_refuses_another() {
    let draft = |number: u8| format!("http://json-schema.org/draft-0{number}/schema#");
    let cases = json!([
        [{"type": ["integer", "null"]}, 2.0, 2.5, "2.5 is not of type \"integer\" or \"null\""],
        [{"enum": ["b", 1, {"x": 1, "y": 2}]}, {"y": 2.0, "x": 1}, "a", "is not one of [\"b\",1,"],
        [{"const": 9007199254740993_u64}, 9007199254740993_u64, 9007199254740992_u64, "is not 9007199254740993"],
        [{"minimum": 1, "exclusiveMaximum": 3}, 1, 3, "must be less than 3"],
        [{"$schema": draft(4), "minimum": 1, "exclusiveMinimum": true}, 2, 1, "must be more than 1"],
        [{"multipleOf": 0.01}, 19.99, 19.995, "not a multiple of 0.01"],
        [{"maxLength": 2}, "éé", "abc", "at most 2 characters"],
        [{"pattern": "^(?!x)\\d+$"}, "12", "١٢", "does not match"],
        [{"$schema": draft(7), "format": "date"}, "2026-01-31", "31 January", "format \"date\""],
        [{"prefixItems": [{"type": "string"}], "items": false}, ["a"], ["a", 1], "1: 1 is not allowed"],
        [{"items": [{"type": "string"}], "additionalItems": {"type": "null"}}, ["a", null], [1], "0: 1 is not of"],
        [{"contains": {"const": 1}, "maxContains": 1}, [1, 2], [1, 1], "1 to 1 items"],
        [{"uniqueItems": true}, [1, "1", true], [[1], 2, [1.0]], "twice"],
        [{"required": ["a", "b"]}, {"a": 1, "b": 1}, {}, "\"a\" is a required property; \"b\" is"],
        [{"properties": {"path": {}}, "additionalProperties": false}, {"path": 1}, {"pth": 1}, "did you mean \"path\""],
        [{"patternProperties": {"^n": {"type": "null"}}}, {"a": 1}, {"no": 1}, "no: 1 is not of type"],
        [{"propertyNames": {"maxLength": 1}}, {"a": 1}, {"ab": 1}, "\"ab\" is not allowed"],
        [{"dependentRequired": {"a": ["b"]}}, {"c": 1}, {"a": 1}, "\"b\" is a required"],
        [{"oneOf": [{"minimum": 1}, {"maximum": 3}]}, 4, 2, "more than one"],
        [{"not": {"type": "null"}}, 1, null, "not allowed"],
        [{"if": {"minimum": 0}, "then": {"maximum": 1}, "else": false}, 1, 2, "maximum of 1"],
        [{"anyOf": [{"properties": {"a": {}}}], "unevaluatedProperties": false}, {"a": 1}, {"b": 1}, "b: 1 is not"],
        [{"$defs": {"a b": {"type": "null"}}, "items": {"$ref": "#/$defs/a%20b"}}, [null], [1], "0: 1 is not"],
        [{"$id": "https://a.test/x", "$defs": {"y": {"$id": "y", "type": "null"}}, "$ref": "y"}, null, 1, "is not"],
        [{"$defs": {"y": {"$anchor": "y", "type": "null"}}, "$ref": "#y"}, null, 1, "is not"],
        [{"anyOf": [{"type": "null"}, {"items": {"type": "string"}}]}, null, [1], "0: 1 is not of type \"string\""],
    ]);
    for case in cases.as_array().unwrap() {
        assert_eq!(misfit(&case[0], &case[1]), None, "{case}");
        let said = misfit(&case[0], &case[2]).unwrap_or_default();
        assert!(said.contains(case[3].as_str().unwrap()), "{case}: {said}");
    }
}

#[test]
fn a_mistake_in_a_schema_is_named_with_its_place() {
    for (schema, says) in [
        (json!({"required": 5}), "required: 5 must be a list of names"),
        (json!({"properties": {"a": {"type": "text"}}}), "properties/a/type: \"text\" must be among"),
        (json!({"items": {"pattern": "("}}), "items/pattern: \"(\" must be a regular expression"),
        (json!({"$ref": "https://example.com/other.json"}), "must be a reference to a part of this schema"),
        (json!({"$ref": "#/$defs/missing"}), "must be a reference to a part of this schema"),
    ] {
        let said = Schema::compile(&schema).err().unwrap_or_default();
        assert!(said.contains(says), "{said}");
    }
}

#[test]
fn a_deep_misfit_of_a_recursive_choice_is_found_and_named() {
    let children = json!({"type": "array", "items": {"$ref": "#"}});
    let kind = |number| json!({"properties": {"children": children, "kind": {"const": format!("k{number}")}}});
    for keyword in ["anyOf", "oneOf"] {
        let schema = json!({keyword: (0..10).map(kind).collect::<Value>(), "unevaluatedProperties": false});
        let tree = |leaf| (0..60).fold(json!({"kind": leaf}), |node, _| json!({"children": [node], "kind": "k7"}));
        assert_eq!(misfit(&schema, &tree("k9")), None);
        let said = misfit(&schema, &tree("unknown")).unwrap();
        assert!(said.contains("children/0/kind: \"unknown\" is not \"k0\"") && said.len() < 4_000, "{said}");
    }
}

#[test]
fn references_that_double_or_circle_end_at_once() {
    let twice = |number: u32| json!({"allOf": vec![json!({"$ref": format!("#/$defs/{}", number + 1)}); 2]});
    let mut defs: Value = (0..100).map(|number| (number.to_string(), twice(number))).collect();
    defs["100"] = json!({"type": "null"});
    assert_eq!(misfit(&json!({"$defs": defs, "$ref": "#/$defs/0"}), &Value::Null), None);
    for circle in [json!({"not": {"$ref": "#"}}), json!({"oneOf": [{"$ref": "#"}, {"$ref": "#"}]})] {
        assert!(misfit(&circle, &json!(1)).unwrap().contains("refers to itself"));
    }
}

#[test]
fn a_wrong_type_is_converted_only_where_it_has_one_meaning() {
    let rows = json!({"type": "array", "items": {"properties": {"n": {"type": "integer"}}}});
    let cases = json!([
        [{"type": "integer"}, " 3", 3],
        [{"type": "integer"}, 3.0, 3],
        [{"type": "integer"}, "3.5", "3.5"],
        [{"type": "integer"}, "007", "007"],
        [{"type": "integer"}, "123456789012345678901234567890", "123456789012345678901234567890"],
        [{"anyOf": [{"type": "number"}, {"type": "null"}]}, "2.5", 2.5],
        [{"type": "boolean"}, "False", false],
        [{"type": "boolean"}, "no", "no"],
        [{"type": "boolean"}, 1, 1],
        [{"enum": [1, 2]}, "2", 2],
        [{"type": "string"}, 42, "42"],
        [{"type": "string"}, 1.10, 1.10],
        [{"type": "string"}, {"a": 1}, {"a": 1}],
        [{"type": ["string", "integer"]}, "3", "3"],
        [{}, "3", "3"],
        [rows, "[{\"n\": \"1\"}, {\"n\": null}]", [{"n": 1}, {}]],
        [rows, "a, b", "a, b"],
        [{"type": ["integer", "null"]}, null, null],
    ]);
    for case in cases.as_array().unwrap() {
        // The second field never fits, so the first is not spared merely because the whole does.
        let schema = json!({"properties": {"a": case[0], "b": {"type": "integer"}}});
        let mut value = json!({"a": case[1], "b": "1"});
        assert!(Schema::compile(&schema).unwrap().convert(&mut value));
        assert_eq!(value, json!({"a": case[2], "b": 1}), "{case}");
    }
}

fn any_json(random: &mut Rng, depth: u8) -> Value {
    const KEYS: &str = "a type enum const $ref anyOf oneOf allOf not if then items prefixItems properties required \
                        contains minimum multipleOf uniqueItems additionalProperties unevaluatedProperties";
    let scalars = json!([null, true, false, 0, 3, 2.5, 1e300, u64::MAX, "a", "#", "3", "[1]", "integer", "array"]);
    match random.u8(..if depth == 0 { 1 } else { 4 }) {
        0 => random.choice(scalars.as_array().unwrap()).unwrap().clone(),
        1 => (0..random.u8(..3)).map(|_| any_json(random, depth - 1)).collect(),
        _ => {
            let keys: Vec<&str> = KEYS.split_whitespace().collect();
            (0..random.u8(..3)).map(|_| (*random.choice(&keys).unwrap(), any_json(random, depth - 1))).collect()
        }
    }
}

#[test]
fn a_value_fits_either_a_schema_or_its_negation_and_converting_spoils_none() {
    let (mut random, mut fitting, mut misfitting) = (Rng::with_seed(1), 0, 0);
    for _ in 0..3_000 {
        let written = any_json(&mut random, 3);
        let Ok(schema) = Schema::compile(&written) else { continue };
        for mut value in (0..8).map(|_| any_json(&mut random, 2)) {
            let fits = schema.misfit(&value).is_none();
            if !written.to_string().contains('#') {
                assert_ne!(misfit(&json!({"not": written}), &value).is_none(), fits, "{written} and {value}");
            }
            schema.convert(&mut value);
            assert!(!fits || schema.misfit(&value).is_none(), "{written} and {value}");
            *if fits { &mut fitting } else { &mut misfitting } += 1;
        }
    }
    assert!(fitting > 500 && misfitting > 500, "{fitting} and {misfitting}");
}
