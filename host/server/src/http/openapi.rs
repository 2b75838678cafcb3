//! The API's description, made from its routes and types.

use axum::response::Response;
use serde_json::{Value, json};
use utoipa::OpenApi;
use weir_core::ResultExt;

use super::failure::{Refusal, Reply};
use super::{access, metrics, statements, watch};

#[derive(OpenApi)]
#[openapi(
    info(title = "Weir", description = "The API that the console uses. Fields and routes may be added."),
    paths(
        statements::sql,
        statements::parse,
        watch::overview,
        watch::flow,
        watch::series,
        watch::history,
        watch::columns,
        watch::quarantine,
        watch::plugins,
        watch::logs,
        access::login,
        access::logout,
        access::session,
        document,
        metrics::metrics,
        super::healthz,
        super::readyz,
    ),
    components(schemas(Refusal))
)]
struct Api;

fn values(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object.as_object_mut().into_iter().flat_map(|fields| fields.values_mut())
}

/// An answer has all its fields, some of them null.
fn require_nullable(schema: &mut Value) {
    let is_nullable = |it: &Value| {
        it["type"].as_array().is_some()
            || it["oneOf"].as_array().is_some_and(|all| all.iter().any(|it| it["type"] == "null"))
    };
    let properties = schema["properties"].as_object().into_iter().flatten();
    let nullable = properties.filter(|(_, property)| is_nullable(property)).map(|(name, _)| json!(name));
    let required: Vec<Value> =
        schema["required"].as_array().into_iter().flatten().cloned().chain(nullable).collect();
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema.get_mut("allOf").and_then(Value::as_array_mut).into_iter().flatten().for_each(require_nullable);
}

/// This document
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = OK, description = "OpenAPI 3.1", body = Value)))]
pub async fn document() -> Reply<Response> {
    let mut api = serde_json::to_value(Api::openapi()).or_bug()?;
    api["security"] = json!([{"password": []}, {"login": []}]);
    api["components"]["securitySchemes"] = json!({
        "password": {"type": "http", "scheme": "bearer", "description": "The password of `weir` or of `reader`"},
        "login": {"type": "apiKey", "in": "cookie", "name": "weir_8470", "description": "Named after the port"},
    });
    let schemas = api["components"]["schemas"].as_object_mut().into_iter().flatten();
    schemas.filter(|(name, _)| !name.ends_with("Request")).for_each(|(_, schema)| require_nullable(schema));
    let refusal = json!({
        "description": "401: no or a wrong password. 403: not for this user, origin or host. 404: no such name. \
                        413: too large. 429: wait as `Retry-After` says. 503: starting, or the lake is away.",
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}},
    });
    for operation in values(&mut api["paths"]).flat_map(values) {
        operation.as_object_mut().map(|fields| fields.shift_remove("tags"));
        operation["responses"].as_object_mut().map(|all| all.entry("default").or_insert(refusal.clone()));
    }
    super::json(&api)
}
