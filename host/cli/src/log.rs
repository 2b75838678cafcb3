//! The log on standard error, as text or as one JSON object a line.

use std::fmt::Debug;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use crate::terminal;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One object a line
    Json,
}

struct Log(Level, Format);

#[derive(Clone, Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Log {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id).filter(|span| span.metadata().target().starts_with("weir")) {
            let mut fields = Fields::default();
            attributes.record(&mut fields);
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let level = *event.metadata().level();
        if level > self.0.max(Level::INFO) || !event.metadata().target().starts_with("weir") {
            return;
        }
        let mut around = context.event_scope(event).into_iter().flatten();
        let mut fields =
            around.find_map(|span| span.extensions().get::<Fields>().cloned()).unwrap_or_default();
        event.record(&mut fields);
        let message = fields.0.get("message").and_then(Value::as_str).unwrap_or_default();
        if weir_server::notices::divert(level, message) || level > self.0 {
            return;
        }
        terminal::write_line(&match (self.1, level) {
            (Format::Json, _) => {
                let time = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
                let first = [("time", time), ("level", level.as_str().to_lowercase())];
                let first = first.map(|(name, value)| (name.to_owned(), value.into()));
                Value::Object(first.into_iter().chain(fields.0).collect()).to_string()
            }
            (_, Level::ERROR) => format!("error: {message}"),
            (_, Level::WARN) => format!("warning: {message}"),
            _ => message.into(),
        });
    }
}

/// `WEIR_LOG` names the least grave level to show.
pub fn start(format: Format) {
    let level = std::env::var("WEIR_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::registry().with(Log(level.unwrap_or(Level::INFO), format)).init();
    if format == Format::Json {
        terminal::draw_nothing();
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}
