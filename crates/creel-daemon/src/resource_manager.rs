//! Where the ResourceManager's pages are.

use anyhow::Result;
use creel_model::Settings;
use creel_model::settings::keys::web::{POLICY, Scheme};
use creel_model::settings::{Address, FromSetting};

/// The URL of each one that the settings name.
pub fn web_addresses(settings: &Settings) -> Result<Vec<String>> {
    let value = |key: String| -> Result<Option<String>> {
        let text = settings.resolved(&format!("yarn.resourcemanager.{key}"))?;
        Ok(text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    };
    let (ids, scheme) = (value("ha.rm-ids".into())?, settings.get(&POLICY)?);
    let suffixes = ids.iter().flat_map(|ids| ids.split(',')).map(|id| format!(".{}", id.trim()));
    let (key, port) = if scheme == Scheme::Https {
        ("webapp.https.address", 8090)
    } else {
        ("webapp.address", 8088)
    };
    let mut urls = Vec::new();
    for suffix in suffixes.chain([String::new()]) {
        let address = value(format!("{key}{suffix}"))?.or(value(format!("hostname{suffix}"))?);
        let Some(address) = address.filter(|address| address != "0.0.0.0") else { continue };
        urls.push(if address.contains("://") {
            address
        } else {
            let (host, port) = Address::from_setting(&address)?.or_port(port);
            format!("{scheme}://{}", Address { host, port: Some(port) })
        });
    }
    Ok(urls)
}
