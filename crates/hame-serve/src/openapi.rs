//! The OpenAPI document of the API.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::api::{Approve, Create, Deny, GoBack, LONGEST_KEY, LONGEST_PAGE, Message, USUAL_PAGE};

const STATUSES: [&str; 8] = ["new", "running", "interrupted", "completed", "failed", "waiting", "limit", "cancelled"];
const FAILURES: [(&str, &str); 9] = [
    ("400", "The request is wrong."),
    ("401", "The token is missing or wrong."),
    ("403", "The request is for another host, or from another origin."),
    ("404", "There is no such session."),
    ("409", "The session is busy, or in no state for this."),
    ("413", "The body is over its limit."),
    ("429", "The server is at its limit of turns or streams."),
    ("500", "The store or the sandbox failed."),
    ("503", "The server is shutting down."),
];

/// One method of one path.
struct Operation(Value);

impl Operation {
    fn new(id: &str, summary: &str) -> Self {
        let failure = |(status, description): (&str, &str)| {
            (status.to_owned(), json!({ "description": description, "content": in_json(named("Failure")) }))
        };
        let responses: Map<_, _> = FAILURES.into_iter().map(failure).collect();
        Self(json!({ "operationId": id, "summary": summary, "parameters": [], "responses": responses }))
    }

    fn on_session(id: &str, summary: &str) -> Self {
        Self::new(id, summary).parameter("path", "id", json!({ "type": "string", "minLength": 1 }), "The session.")
    }

    fn parameter(mut self, place: &str, name: &str, schema: Value, description: &str) -> Self {
        let required = place == "path";
        let parameter =
            json!({ "in": place, "name": name, "required": required, "schema": schema, "description": description });
        if let Some(parameters) = self.0["parameters"].as_array_mut() {
            parameters.push(parameter);
        }
        self
    }

    fn takes<T: JsonSchema>(self) -> Self {
        self.takes_schema(T::json_schema(&mut SchemaGenerator::default()).into())
    }

    fn takes_schema(mut self, schema: Value) -> Self {
        self.0["requestBody"] = json!({ "required": schema.get("required").is_some(), "content": in_json(schema) });
        self
    }

    fn gives(mut self, status: &str, description: &str, schema: Value) -> Value {
        self.0["responses"][status] = json!({ "description": description, "content": in_json(schema) });
        self.0
    }

    fn gives_nothing(mut self) -> Value {
        self.0["responses"]["204"] = json!({ "description": "It is done." });
        self.0
    }

    fn streams(mut self, description: &str) -> Value {
        self.0["responses"]["200"] = json!({ "description": description, "content": { "text/event-stream": {} } });
        self.0
    }

    fn starts_a_turn(self) -> Value {
        let about = "The position after which the turn's events begin. It is null if there was nothing new to begin; \
            the events of the latest turn then say what came of it.";
        let after = json!({ "type": ["integer", "null"], "description": about });
        self.gives("202", "The turn is stored, and goes on whatever becomes of the client.", object([("after", after)]))
    }
}

pub fn document() -> Value {
    let position = || json!({ "type": "integer", "minimum": 0, "maximum": u64::MAX });
    let mut health = Operation::new("health", "Says whether the server takes new turns");
    health.0["security"] = json!([]);
    let limit = json!({ "type": "integer", "minimum": 1, "maximum": LONGEST_PAGE, "default": USUAL_PAGE });
    let list = Operation::new("listSessions", "Lists sessions, the latest first")
        .parameter("query", "status", json!({ "type": "string", "enum": STATUSES }), "Only those that have it.")
        .parameter("query", "limit", limit, "The size of a page.")
        .parameter("query", "after", string(), "The id of the last session on the page before.");
    let events = Operation::on_session("events", "Streams the latest turn's events, or all after a position")
        .parameter("query", "after", position(), "The `seq` of the last event that the client has.")
        .parameter("header", "Last-Event-ID", position(), "The same, and it wins.");
    let key = json!({ "type": "string", "maxLength": LONGEST_KEY });
    let prompt = Operation::on_session("prompt", "Begins a turn").parameter(
        "header",
        "Idempotency-Key",
        key,
        "A prompt with the key of one of the last 16 begins no turn, and is refused if its body differs.",
    );
    let diff = Operation::on_session("diff", "What the session changed, as a patch that `git apply` takes").parameter(
        "query",
        "turn",
        position(),
        "Only this turn, from 1.",
    );
    let whole =
        json!({ "allOf": [named("Session"), object([("items", list_of(any_object())), ("last_turn", any_object())])] });
    let rewound = object([
        ("turns", json!({ "type": "integer" })),
        ("restored", list_of(string())),
        ("kept", list_of(string())),
        ("unrestored", list_of(named("SkippedFile"))),
    ]);
    let message = object([("id", string()), ("role", string())]);
    let ag_ui = object([("threadId", string()), ("runId", string()), ("messages", list_of(message))]);
    json!({
        "openapi": "3.1.0",
        "info": { "title": "hame", "version": env!("CARGO_PKG_VERSION"), "description": "The sessions of one agent." },
        "security": [{ "token": [] }],
        "paths": {
            "/health": { "get": health.gives("200", "It does.", object([("status", string())])) },
            "/sessions": {
                "get": list.gives("200", "One page.", object([("sessions", list_of(named("Session")))])),
                "post": Operation::new("createSession", "Makes a session").takes::<Create>().gives("201", "It is new.", named("Session")),
            },
            "/sessions/{id}": {
                "get": Operation::on_session("showSession", "A session whole, as `hame show --json` has it").gives("200", "The session.", whole),
                "delete": Operation::on_session("deleteSession", "Erases a session").gives_nothing(),
            },
            "/sessions/{id}/events": {
                "get": events.streams("Each event as in `hame run --json`, with its `seq` as its id, until the turn stops."),
            },
            "/sessions/{id}/prompt": { "post": prompt.takes::<Message>().starts_a_turn() },
            "/sessions/{id}/steer": {
                "post": Operation::on_session("steer", "Adds a message to the running turn").takes::<Message>().gives_nothing(),
            },
            "/sessions/{id}/cancel": {
                "post": Operation::on_session("cancel", "Stops the turn that is running or waiting")
                    .gives("200", "Whether there was one.", object([("cancelled", json!({ "type": "boolean" }))])),
            },
            "/sessions/{id}/resume": {
                "post": Operation::on_session("resume", "Goes on with a turn that stopped short").starts_a_turn(),
            },
            "/sessions/{id}/approve": {
                "post": Operation::on_session("approve", "Lets a waiting call run").takes::<Approve>().starts_a_turn(),
            },
            "/sessions/{id}/deny": {
                "post": Operation::on_session("deny", "Blocks a waiting call").takes::<Deny>().starts_a_turn(),
            },
            "/sessions/{id}/diff": {
                "get": diff.gives("200", "The patch.", object([("patch", string()), ("left_out", list_of(named("SkippedFile")))])),
            },
            "/sessions/{id}/rewind": {
                "post": Operation::on_session("rewind", "Takes back the last turn, with its changes to files")
                    .takes::<GoBack>()
                    .gives("200", "What was done.", rewound),
            },
            "/ag-ui": {
                "post": Operation::new("agUi", "One run of the AG-UI protocol").takes_schema(ag_ui).streams("AG-UI's events."),
            },
        },
        "components": { "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } }, "schemas": schemas() },
    })
}

fn schemas() -> Value {
    let time = || json!({ "type": "string", "format": "date-time" });
    json!({
        "Session": object([
            ("id", string()),
            ("status", json!({ "type": "string", "enum": STATUSES })),
            ("title", string()),
            ("turns", json!({ "type": "integer" })),
            ("created", time()),
            ("updated", time()),
        ]),
        "SkippedFile": object([("path", string()), ("reason", string())]),
        "Failure": object([("error", object([("kind", string()), ("message", string())]))]),
    })
}

fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let required: Vec<&str> = fields.iter().map(|(name, _)| *name).collect();
    let properties: Map<_, _> = fields.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect();
    json!({ "type": "object", "required": required, "properties": properties })
}

fn any_object() -> Value {
    json!({ "type": "object" })
}

fn string() -> Value {
    json!({ "type": "string" })
}

fn list_of(items: Value) -> Value {
    json!({ "type": "array", "items": items })
}

fn named(schema: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{schema}") })
}

fn in_json(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}
