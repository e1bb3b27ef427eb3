//! Settings, as Python gives them and as the library takes them.

use std::collections::BTreeMap;
use std::time::Duration;

use miptail::{Address, Alpha, AxisKind, ColorSpace, OpenOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The value that a name stands for. An unknown one is an error that lists the others.
pub fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        PyValueError::new_err(format!("{what} is one of {}, not {name:?}", names.join(", ")))
    })
}

pub fn address(name: &str) -> PyResult<Address> {
    use Address::*;
    choose(
        "wrap",
        name,
        &[("periodic", Wrap), ("clamp", Clamp), ("mirror", Mirror), ("black", Border)],
    )
}

pub fn duration(seconds: f64) -> PyResult<Duration> {
    match seconds >= 0.0 {
        true => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        false => Err(PyValueError::new_err(format!("a time limit cannot be {seconds} s"))),
    }
}

/// `miptail._options.Opening`.
#[derive(FromPyObject)]
pub struct Opening {
    picture: Option<String>,
    planes: Vec<(String, String)>,
    channels: Vec<String>,
    color_space: Option<String>,
    alpha: Option<String>,
    labels: bool,
    volume: bool,
    apply_icc: bool,
    as_stored: bool,
    remote: Remote,
}

/// `miptail.Remote`.
#[derive(FromPyObject)]
struct Remote {
    headers: BTreeMap<String, String>,
    timeout: f64,
    retries: usize,
    endpoint: Option<String>,
    region: Option<String>,
    key_id: Option<String>,
    secret: Option<String>,
    session_token: Option<String>,
    cloud_credentials: bool,
}

impl Opening {
    pub fn options(self) -> PyResult<OpenOptions> {
        let mut options =
            OpenOptions::new().channels(self.channels).remote(self.remote.settings()?);
        options = self.picture.into_iter().fold(options, OpenOptions::picture);
        for (axis, plane) in self.planes {
            use AxisKind::*;
            let kinds = [("channel", Channel), ("depth", Depth), ("time", Time), ("page", Page)];
            options = options.plane(choose("an axis", &axis, &kinds)?, plane);
        }
        if let Some(name) = self.color_space {
            let spaces = [("linear", ColorSpace::Linear), ("srgb", ColorSpace::Srgb)];
            options = options.color_space(choose("color_space", &name, &spaces)?);
        }
        if let Some(name) = self.alpha {
            use Alpha::*;
            let meanings =
                [("straight", Straight), ("premultiplied", Premultiplied), ("data", Data)];
            options = options.alpha(choose("alpha", &name, &meanings)?);
        }
        let switches = [
            self.labels.then_some(OpenOptions::labels as fn(_) -> _),
            self.volume.then_some(OpenOptions::volume),
            self.apply_icc.then_some(OpenOptions::apply_icc_profile),
            self.as_stored.then_some(OpenOptions::as_stored),
        ];
        Ok(switches.into_iter().flatten().fold(options, |options, set| set(options)))
    }
}

impl Remote {
    fn settings(self) -> PyResult<miptail::Remote> {
        let mut remote =
            miptail::Remote::new().timeout(duration(self.timeout)?).retries(self.retries);
        remote = self
            .headers
            .into_iter()
            .fold(remote, |remote, (name, value)| remote.header(name, value));
        remote = self.endpoint.into_iter().fold(remote, miptail::Remote::endpoint);
        remote = self.region.into_iter().fold(remote, miptail::Remote::region);
        if let Some((key_id, secret)) = self.key_id.zip(self.secret) {
            remote = remote.credentials(key_id, secret, self.session_token);
        }
        Ok(if self.cloud_credentials { remote.cloud_credentials() } else { remote })
    }
}
