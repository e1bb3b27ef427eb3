//! Where a file is, so that a reader can find the other files of its picture.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

#[cfg(feature = "remote")]
use super::remote::{Address, RemoteFile};
use super::{Input, LazyFile};
use crate::{Error, OpenOptions, Result};

#[derive(Clone)]
pub(crate) enum Place {
    /// An absolute path, which stays right when the working directory changes.
    Local(PathBuf),
    #[cfg(feature = "remote")]
    Remote(Address),
    /// Bytes that a caller gave, under a name for messages. Nothing lies beside them.
    Nowhere(PathBuf),
}

/// Some of a file whose size is not known yet.
#[cfg_attr(not(feature = "zarr"), allow(dead_code))]
pub(crate) enum Part {
    Whole,
    /// It is not empty.
    Range(Range<u64>),
    Last(u64),
}

impl Part {
    pub(super) fn within(&self, size: u64) -> Range<u64> {
        match self {
            Self::Whole => 0..size,
            Self::Range(range) => range.clone(),
            Self::Last(len) => size.saturating_sub(*len)..size,
        }
    }
}

/// An address without its user, password and query, any of which may be a secret.
pub(crate) fn without_secrets(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    // A password with a bare slash in it looks like a port that is not a number.
    let is_cut_short = !authority.contains(['@', ']'])
        && authority.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let user_end = if is_cut_short { rest.rfind('@') } else { authority.rfind('@') };
    let public = &rest[user_end.map_or(0, |at| at + 1)..];
    format!("{scheme}://{}", public.split(['?', '#']).next().unwrap_or_default())
}

fn is_absent(error: &Error) -> bool {
    matches!(error, Error::Io { cause, .. }
        if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename))
}

impl Place {
    /// The place of a path or an address, and its name for messages.
    #[cfg_attr(not(feature = "remote"), expect(unused_variables))]
    pub fn new(path: &Path, options: &OpenOptions) -> Result<(Self, PathBuf)> {
        let is_known = |(scheme, _): (&str, _)| {
            ["http", "https", "s3"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
        };
        let text = path.to_string_lossy();
        match text.split_once("://") {
            #[cfg(feature = "remote")]
            Some(parts) if is_known(parts) => {
                let address = Address { remote: options.remote.clone(), url: text.to_string() };
                Ok((Self::Remote(address), without_secrets(&text).into()))
            }
            #[cfg(not(feature = "remote"))]
            Some(parts) if is_known(parts) => Err(Error::file(
                without_secrets(&text),
                "addresses need miptail's feature `remote`",
            )),
            Some(_) if !path.exists() => Err(Error::file(
                without_secrets(&text),
                "an address must start with http://, https:// or s3://",
            )),
            _ => {
                let absolute = std::path::absolute(path).map_err(|error| Error::io(path, error))?;
                Ok((Self::Local(absolute), path.into()))
            }
        }
    }

    /// For messages.
    pub fn name(&self) -> PathBuf {
        match self {
            Self::Local(path) | Self::Nowhere(path) => path.clone(),
            #[cfg(feature = "remote")]
            Self::Remote(address) => address.name(),
        }
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }

    pub fn is_remote(&self) -> bool {
        !matches!(self, Self::Local(_) | Self::Nowhere(_))
    }

    /// The file whose name is this one's and then `suffix`.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        match self {
            Self::Local(path) => {
                let mut path = path.clone();
                path.as_mut_os_string().push(suffix);
                Self::Local(path)
            }
            #[cfg(feature = "remote")]
            Self::Remote(address) => {
                Self::Remote(address.with_path(|path| format!("{path}{suffix}")))
            }
            Self::Nowhere(_) => self.clone(),
        }
    }

    /// The folder that holds this.
    pub fn parent(&self) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.parent().unwrap_or(path).into()),
            #[cfg(feature = "remote")]
            Self::Remote(address) => Self::Remote(address.with_path(|path| {
                let parent = path.trim_end_matches('/').rsplit_once('/').map(|(parent, _)| parent);
                // The host is never left.
                parent.filter(|parent| parent.contains("://")).unwrap_or(path).into()
            })),
            Self::Nowhere(_) => self.clone(),
        }
    }

    /// A file in this folder or below it. `name` comes from a file, which may not point anywhere else.
    pub fn child(&self, name: &str) -> Result<Self> {
        let name = name.trim_start_matches("./");
        let is_inside = !name.contains(|c: char| c == '\\' || c.is_control())
            && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        if !is_inside {
            return Err(Error::file(
                self.name(),
                format!("the name {name} leads out of its folder"),
            ));
        }
        Ok(match self {
            Self::Local(path) => Self::Local(path.join(name)),
            #[cfg(feature = "remote")]
            Self::Remote(address) => Self::Remote(address.with_path(|path| {
                format!("{}/{}", path.trim_end_matches('/'), address.quote(name))
            })),
            Self::Nowhere(_) => Self::Nowhere(name.into()),
        })
    }

    /// Opens the file that the caller named.
    pub fn open(&self, name: &Path) -> Result<Arc<Input>> {
        Ok(match self {
            #[cfg(feature = "remote")]
            Self::Remote(address) => Input::new(name, self.clone(), RemoteFile::open(address)?),
            _ => Input::new(name, self.clone(), LazyFile::new(name)?),
        })
    }

    /// Opens another file of a picture, if it is there. It holds no file descriptor between reads, so a
    /// picture of many files counts as one open file.
    pub fn find(&self) -> Result<Option<Arc<Input>>> {
        Ok(match self {
            Self::Local(path) => match LazyFile::new(path) {
                Err(error) if is_absent(&error) => None,
                file => Some(Input::new(path, self.clone(), file?.opened_for_each_read())),
            },
            #[cfg(feature = "remote")]
            Self::Remote(address) => RemoteFile::find(address)?
                .map(|file| Input::new(&address.name(), self.clone(), file)),
            Self::Nowhere(_) => None,
        })
    }

    /// Reads part of a file with one request, unless there is no such file. It refuses more than `limit`.
    #[cfg_attr(not(feature = "zarr"), allow(dead_code))]
    pub fn read(&self, part: &Part, limit: u64) -> Result<Option<Vec<u8>>> {
        #[cfg(feature = "remote")]
        if let Self::Remote(address) = self {
            return address.read(part, limit);
        }
        let Some(input) = self.find()? else { return Ok(None) };
        let range = part.within(input.len());
        match range.end - range.start {
            len if len <= limit => input.read(range.start, len).map(Some),
            _ => Err(input.error(format!("it is over {limit} bytes"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_shows_no_user_password_or_query() {
        for (url, shown) in [
            ("https://me:secret@host/a@2x.png?sig=secret", "https://host/a@2x.png"),
            ("https://me:se/cr?et@host:81/a.tif#secret", "https://host:81/a.tif"),
            ("https://token@host?secret", "https://host"),
            ("http://[::1]:80/a@2x.png", "http://[::1]:80/a@2x.png"),
        ] {
            assert_eq!(without_secrets(url), shown);
        }
    }

    #[test]
    fn a_name_from_a_file_stays_in_its_folder() {
        let folder = Place::Local("/slides".into());
        assert_eq!(folder.child("0/c/1").unwrap().name(), Path::new("/slides/0/c/1"));
        for name in ["../a", "0/../../a", "/etc/a", "..\\a", ".\t./a"] {
            assert!(folder.child(name).is_err(), "{name}");
        }
    }
}
