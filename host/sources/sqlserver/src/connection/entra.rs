//! Gets an access token for a service principal from Microsoft Entra ID.

use std::time::Duration;

use weir_core::{Error, Result, ResultExt};

const SCOPE: &str = "https://database.windows.net/.default";

#[derive(Clone)]
pub struct ServicePrincipal {
    pub tenant: String,
    pub client: String,
    pub secret: String,
}

impl ServicePrincipal {
    pub fn token(&self, timeout: Duration) -> Result<String> {
        if !self.tenant.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)) {
            return Err(Error::new("bad-option", "'tenantId' must be a tenant's id or domain name"));
        }
        let authority =
            std::env::var("AZURE_AUTHORITY_HOST").unwrap_or("https://login.microsoftonline.com".into());
        let url = format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), self.tenant);
        let settings = ureq::Agent::config_builder()
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            .max_redirects(0);
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &self.client),
            ("client_secret", &self.secret),
            ("scope", SCOPE),
        ];
        let doing = || format!("cannot get a token from {url}");
        let mut response =
            settings.build().new_agent().post(&url).send_form(form).or_retry("login", doing)?;
        let answer = response.body_mut().read_to_string().or_retry("login", doing)?;
        let answer: serde_json::Value = serde_json::from_str(&answer).unwrap_or_default();
        let why =
            answer["error_description"].as_str().or(answer["error"].as_str()).unwrap_or("no reason given");
        let message = format!(
            "{}: status {}, {}",
            doing(),
            response.status().as_u16(),
            why.replace(&self.secret, "***")
        );
        answer["access_token"].as_str().map(str::to_owned).ok_or_else(|| match response.status().as_u16() {
            400..=403 => Error::new("login", message)
                .fix("check the tenant, the client's id (the user) and its secret (the password)"),
            _ => Error::retry("login", message),
        })
    }
}
