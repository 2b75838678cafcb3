//! Posts a flow's changes of state to its `flow.notifyUrl`, in order and without holding it up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use ureq::http::Uri;
use weir_core::{Error, Options, Result};

use crate::catalog::secrets;

pub const OPTION: &str = "flow.notifyUrl";
const TRIES: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_WAITING: usize = 100;

/// A URL is often a secret, so no message has it. One that needs a variable which is not set here is `None`.
pub fn url(options: &Options) -> Result<Option<Uri>> {
    let own = options.filter(|key| key.eq_ignore_ascii_case(OPTION));
    let text = match secrets::unseal(&own).and_then(|own| own.text(OPTION)) {
        Ok(Some(text)) => text,
        Ok(None) => return Ok(None),
        Err(error) => {
            tracing::warn!("'{OPTION}' cannot be used here: {}", error.message);
            return Ok(None);
        }
    };
    let is_web = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    text.parse().ok().filter(is_web).map(Some).ok_or_else(|| {
        Error::new("bad-option", format!("'{OPTION}' is not a URL"))
            .at(&text.place)
            .fix("give one that starts with https:// or http://")
    })
}

#[derive(Debug, Clone, Default)]
pub struct Hook {
    pub url: Option<Uri>,
    /// Closed when the last post is over.
    last: Option<Receiver<()>>,
    /// Each post that is not over holds a copy.
    waiting: Arc<()>,
}

impl Hook {
    pub fn post(&mut self, flow: &str, body: String) {
        let Some(url) = self.url.clone() else { return };
        let tell = |flow: &str, why: &str| tracing::warn!("flow `{flow}`: cannot post to '{OPTION}': {why}");
        if Arc::strong_count(&self.waiting) > MOST_WAITING {
            return tell(flow, "too many earlier posts are waiting");
        }
        let (over, last) = bounded::<()>(0);
        let (before, flow, place) = (self.last.replace(last), flow.to_owned(), self.waiting.clone());
        std::thread::spawn(move || {
            before.into_iter().flatten().for_each(drop);
            if let Err(why) = deliver(&url, &body) {
                tell(&flow, &why);
            }
            drop((over, place));
        });
    }

    pub fn wait_until(&self, deadline: Instant) {
        let _ = self.last.as_ref().map(|last| last.recv_deadline(deadline));
    }
}

fn deliver(url: &Uri, body: &str) -> Result<(), String> {
    let tls = ureq::tls::TlsConfig::builder().root_certs(system_roots()).build();
    let config =
        ureq::config::Config::builder().timeout_global(Some(TIMEOUT)).max_redirects(0).tls_config(tls);
    let agent = config.build().new_agent();
    let mut outcome = Ok(());
    for attempt in 0..TRIES {
        std::thread::sleep(Duration::from_millis(250) * attempt * attempt);
        outcome = match agent.post(url).content_type("application/json").send(body) {
            Ok(answer) if answer.status().is_success() => return Ok(()),
            Ok(answer) => Err(format!("it answered {}", answer.status())),
            Err(error) => Err(error.to_string().replace(&url.to_string(), "the URL")),
        };
    }
    outcome
}

fn system_roots() -> ureq::tls::RootCerts {
    let roots = rustls_native_certs::load_native_certs().certs;
    roots.iter().map(|root| ureq::tls::Certificate::from_der(root).to_owned()).into()
}
