//! How one route is described: who may call it, what it takes, and each status that it answers.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::schemas::{Types, key_value, keys, named};
use super::{failures, headers};

const JSON: &str = "application/json";
const ANY_METHOD: [&str; 8] = [
    "get", "post", "put", "patch", "delete", "head", "options", "trace",
];

#[derive(Default)]
pub struct Operation {
    method: &'static str,
    path: &'static str,
    id: &'static str,
    fields: Value,
    parameters: Vec<Value>,
    answers: BTreeMap<u16, Answer>,
    types: Types,
}

/// All that one status can mean.
#[derive(Default)]
struct Answer {
    meanings: Vec<String>,
    headers: Vec<&'static str>,
    media_type: Option<&'static str>,
    schemas: Vec<Value>,
    examples: Map<String, Value>,
    links: Map<String, Value>,
}

impl Operation {
    /// `route` is a method, or `ANY`, and a path. It needs no token until it is told to.
    pub fn new(route: &'static str, id: &'static str, summary: &str) -> Operation {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        Operation {
            method,
            path,
            id,
            fields: json!({"summary": summary, "security": []}),
            parameters: vec![json!({"$ref": "#/components/parameters/RequestId"})],
            ..Operation::default()
        }
    }

    pub fn about(mut self, description: &str) -> Operation {
        self.fields["description"] = description.into();
        self
    }

    pub fn for_callers(mut self) -> Operation {
        self.fields["security"] = json!([{"bearer": ["check"]}, {"header": ["check"]}]);
        self.fails(&["unauthorized", "foreign_host", "foreign_origin"])
    }

    pub fn for_admins(mut self) -> Operation {
        self.fields["security"] = json!([{"bearer": ["admin"]}, {"header": ["admin"]}]);
        self.fails(&[
            "unauthorized",
            "forbidden",
            "foreign_host",
            "foreign_origin",
        ])
    }

    pub fn for_gateways(mut self) -> Operation {
        self.fields["security"] = json!([{"header": ["check"]}]);
        self
    }

    pub fn needs_quorum(self) -> Operation {
        self.fails(&["no_quorum", "overloaded", "shutting_down"])
    }

    pub fn parameter(mut self, parameter: Value) -> Operation {
        self.parameters.push(parameter);
        self
    }

    pub fn in_path(self, name: &str, about: &str, schema: Value, example: &str) -> Operation {
        self.fails(&["invalid_request"]).parameter(json!({
            "name": name, "in": "path", "required": true, "description": about,
            "schema": schema, "example": example,
        }))
    }

    pub fn in_query(self, name: &str, about: &str, schema: Value) -> Operation {
        self.fails(&["invalid_request"])
            .parameter(json!({"name": name, "in": "query", "description": about, "schema": schema}))
    }

    pub fn by_keys(self) -> Operation {
        self.fails(&["invalid_request"]).parameter(json!({
            "name": "keys", "in": "query", "style": "form", "explode": true,
            "description": "Each key as a parameter of its own.",
            "schema": keys(key_value()), "example": {"account": "acme"},
        }))
    }

    pub fn takes<T: ToSchema>(self, example: Value) -> Operation {
        self.takes_as::<T>(&T::name(), example)
    }

    /// For a type that several routes share: `variant` is one that [`super::schemas`] makes of it.
    pub fn takes_as<T: ToSchema>(mut self, variant: &str, example: Value) -> Operation {
        self.types.add::<T>();
        self.takes_media(JSON, named(variant), example)
            .fails(&["invalid_json"])
    }

    pub fn takes_media(mut self, media_type: &str, schema: Value, example: Value) -> Operation {
        let content = json!({media_type: {"schema": schema, "example": example}});
        self.fields["requestBody"] = json!({"required": true, "content": content});
        self.fails(&["invalid_request", "body_timeout", "body_too_large"])
    }

    /// No body is the same as `{}`.
    pub fn or_nothing(mut self) -> Operation {
        self.fields["requestBody"]["required"] = false.into();
        self
    }

    pub fn gives<T: ToSchema>(self, meaning: &str, example: Value) -> Operation {
        self.gives_as::<T>(200, &T::name(), meaning, example)
    }

    pub fn gives_as<T: ToSchema>(
        mut self,
        status: u16,
        variant: &str,
        meaning: &str,
        example: Value,
    ) -> Operation {
        self.types.add::<T>();
        self.answers(status, meaning)
            .with_body(status, JSON, named(variant), Some(example))
    }

    pub fn gives_text(self, media_type: &'static str, meaning: &str, example: &str) -> Operation {
        let schema = json!({"type": "string"});
        self.answers(200, meaning)
            .with_body(200, media_type, schema, Some(example.into()))
    }

    pub fn answers(mut self, status: u16, meaning: &str) -> Operation {
        self.answer(status).meanings.push(meaning.to_owned());
        self
    }

    pub fn with_body(
        mut self,
        status: u16,
        media_type: &'static str,
        schema: Value,
        example: Option<Value>,
    ) -> Operation {
        let answer = self.answer(status);
        answer.media_type = Some(media_type);
        if !answer.schemas.contains(&schema) {
            answer.schemas.push(schema);
        }
        let example = example.map(|value| ("typical".to_owned(), json!({"value": value})));
        answer.examples.extend(example);
        self
    }

    pub fn with_headers(mut self, status: u16, names: &[&'static str]) -> Operation {
        self.answer(status).headers.extend(names);
        self
    }

    /// Says that each operation in `ids` takes, as its `id`, what a 200 has at `pointer`.
    pub fn leads_to(mut self, ids: &[&str], pointer: &str) -> Operation {
        let parameters = json!({"id": format!("$response.body#{pointer}")});
        for id in ids {
            let link = json!({"operationId": id, "parameters": parameters});
            self.answer(200).links.insert((*id).to_owned(), link);
        }
        self
    }

    /// Each code brings its status, and an example under its name.
    pub fn fails(mut self, codes: &[&str]) -> Operation {
        for code in codes {
            let status = failures::status(code);
            if !self.answer(status).examples.contains_key(*code) {
                self = self
                    .explains(code)
                    .with_body(status, JSON, failures::schema(status), None)
                    .with_headers(status, headers::of_failure(status));
            }
        }
        self
    }

    /// A code's meaning and example, where the body has a schema of its own.
    pub fn explains(mut self, code: &str) -> Operation {
        let status = failures::status(code);
        let example = json!({"$ref": format!("#/components/examples/{code}")});
        (self.answer(status).examples).insert(code.to_owned(), example);
        self.answers(status, &failures::meaning(code))
    }

    fn answer(&mut self, status: u16) -> &mut Answer {
        self.answers.entry(status).or_default()
    }

    pub fn write(self, tag: &str, document: &mut Value, types: &mut Types) {
        types.extend(self.types);
        let mut fields = self.fields;
        fields["tags"] = json!([tag]);
        fields["operationId"] = self.id.into();
        fields["parameters"] = self.parameters.into();
        if self.method != "ANY" {
            for (status, answer) in self.answers {
                fields["responses"][status.to_string()] = answer.describe();
            }
            document["paths"][self.path][self.method.to_lowercase()] = fields;
            return;
        }
        // OpenAPI has no word for any method, so each is listed, and they share their answers.
        for (status, answer) in self.answers {
            let name = format!("{}_{status}", self.id);
            fields["responses"][status.to_string()] =
                json!({"$ref": format!("#/components/responses/{name}")});
            document["components"]["responses"][name] = answer.describe();
        }
        for method in ANY_METHOD {
            fields["operationId"] = format!("{}_{method}", self.id).into();
            document["paths"][self.path][method] = fields.clone();
        }
    }
}

impl Answer {
    fn describe(self) -> Value {
        let mut answer = json!({"description": self.meanings.join("\n\n")});
        for name in ["X-Request-Id"].into_iter().chain(self.headers) {
            answer["headers"][name] = json!({"$ref": format!("#/components/headers/{name}")});
        }
        if let Some(media_type) = self.media_type {
            let content = &mut answer["content"][media_type];
            content["schema"] = match &self.schemas[..] {
                [only] => only.clone(),
                several => json!({"anyOf": several}),
            };
            if !self.examples.is_empty() {
                content["examples"] = self.examples.into();
            }
        }
        if !self.links.is_empty() {
            answer["links"] = self.links.into();
        }
        answer
    }
}
