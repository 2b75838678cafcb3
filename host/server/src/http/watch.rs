//! The routes that tell how flows and plugins are.

use axum::Extension;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use weir_core::{Error, Result};
use weir_engine::model::{
    FlowDetails, History, Overview, PluginLog, Plugins, Quarantines, RecordColumns, Series,
};
use weir_engine::{LONGEST_SECONDS, Session};

use super::failure::{Failure, Reply};
use super::{App, json};
use crate::login::Role;

type Asker = Extension<Role>;
type Name = Result<Path<String>, PathRejection>;

async fn tell<T: Serialize>(
    State(service): App,
    Extension(role): Asker,
    ask: impl FnOnce(&Session) -> Result<T> + Send + 'static,
) -> Reply<Response> {
    let work = |session: &Session| match ask(session) {
        Err(error) if error.code == "unknown-name" => Err(Failure::new(StatusCode::NOT_FOUND, error)),
        told => json(&told?),
    };
    service.work(role, work).await
}

fn decoded(name: Name) -> Result<String> {
    name.map(|name| name.0).map_err(|_| Error::new("request", "the name in the path is not UTF-8"))
}

/// Every source, flow, view, sink and table, with states and rates
#[utoipa::path(get, path = "/api/v1/overview", responses((status = OK, description = "The present", body = Overview)))]
pub async fn overview(app: App, asker: Asker) -> Reply<Response> {
    tell(app, asker, Session::overview).await
}

/// One flow, view or sink
#[utoipa::path(get, path = "/api/v1/flows/{name}", params(("name" = String, Path)), responses(
    (status = OK, description = "The present", body = FlowDetails),
))]
pub async fn flow(app: App, asker: Asker, name: Name) -> Reply<Response> {
    tell(app, asker, |session| session.flow_details(&decoded(name)?)).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Span {
    /// How far back.
    #[param(default = 900, minimum = 1, maximum = 86400)]
    seconds: Option<u32>,
}

/// Its throughput, quarantine rate and lag over time
#[utoipa::path(get, path = "/api/v1/flows/{name}/series", params(("name" = String, Path), Span), responses(
    (status = OK, description = "Oldest first", body = Series),
))]
pub async fn series(
    app: App,
    asker: Asker,
    name: Name,
    span: Result<Query<Span>, QueryRejection>,
) -> Reply<Response> {
    let seconds =
        span.ok().map(|span| span.seconds.unwrap_or(900)).filter(|it| (1..=LONGEST_SECONDS).contains(it));
    let wrong =
        || Error::new("request", format!("the only parameter is `seconds`, from 1 to {LONGEST_SECONDS}"));
    let seconds = seconds.ok_or_else(wrong)?;
    tell(app, asker, move |session| session.flow_series(&decoded(name)?, seconds)).await
}

/// Its definition, now and earlier
#[utoipa::path(get, path = "/api/v1/flows/{name}/history", params(("name" = String, Path)), responses(
    (status = OK, description = "Its revisions", body = History),
))]
pub async fn history(app: App, asker: Asker, name: Name) -> Reply<Response> {
    let place = app.place()?;
    tell(app, asker, |session| (session.flow_history(&decoded(name)?), place).0).await
}

/// The held rows, counted by rule
///
/// Statements read, replay and discard the rows themselves. The reader is refused.
#[utoipa::path(get, path = "/api/v1/quarantine", responses((status = OK, description = "The counts", body = Quarantines)))]
pub async fn quarantine(app: App, asker: Asker) -> Reply<Response> {
    let place = app.place()?;
    tell(app, asker, |session| (session.quarantines(), place).0).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OfTable {
    /// As in the quarantine's column.
    source_table: String,
}

/// The columns of a flow's held records, which a repair may set
///
/// A record has bytes as hex. The reader is refused.
#[utoipa::path(get, path = "/api/v1/flows/{name}/columns", params(("name" = String, Path), OfTable), responses(
    (status = OK, description = "In the source's order", body = RecordColumns),
))]
pub async fn columns(
    app: App,
    asker: Asker,
    name: Name,
    table: Result<Query<OfTable>, QueryRejection>,
) -> Reply<Response> {
    let table = table.map_err(|_| Error::new("request", "give `source_table`, and no other parameter"))?;
    let place = app.place()?;
    tell(app, asker, move |session| (session.record_columns(&decoded(name)?, &table.source_table), place).0)
        .await
}

/// Every plugin, with its versions, users and costs
#[utoipa::path(get, path = "/api/v1/plugins", responses((status = OK, description = "By name", body = Plugins)))]
pub async fn plugins(app: App, asker: Asker) -> Reply<Response> {
    tell(app, asker, Session::plugins).await
}

/// What a plugin has logged and printed, and why its calls failed
///
/// The reader is refused.
#[utoipa::path(get, path = "/api/v1/plugins/{name}/logs", params(("name" = String, Path)), responses(
    (status = OK, description = "Since the server started", body = PluginLog),
))]
pub async fn logs(app: App, asker: Asker, name: Name) -> Reply<Response> {
    tell(app, asker, |session| session.plugin_log(&decoded(name)?)).await
}
