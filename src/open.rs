//! From a name to a source: finding the bytes, and baking what cannot be streamed well.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use crate::source::{Input, LazyFile, Relabelled, formats, udim};
use crate::{BakeOptions, ByteSource, Compression, Error, OpenOptions, Result, Shape, TileSource};

/// A smaller picture is decoded in less time than it takes to notice.
const WORTH_BAKING: u64 = 16 << 20;

/// Opens a file or an address, whose format is found from its bytes. Only headers are read now.
///
/// `docs/formats.md` lists the formats.
pub fn open(path: impl AsRef<Path>) -> Result<Arc<dyn TileSource>> {
    OpenOptions::new().open(path)
}

/// A source, and the whole parts of the coordinates that it covers.
pub type UdimMember = ([u32; 2], Arc<dyn TileSource>);

/// Opens the files that a pattern such as `skin.<UDIM>.tx` names, for
/// [`Streamer::add_udim`](crate::Streamer::add_udim).
pub fn open_udim(pattern: impl AsRef<Path>) -> Result<Vec<UdimMember>> {
    OpenOptions::new().open_udim(pattern)
}

/// Whether a name is a pattern for [`open_udim`], rather than that of a file.
pub fn is_udim(name: impl AsRef<Path>) -> bool {
    udim::is_pattern(name.as_ref()) && !name.as_ref().exists()
}

impl OpenOptions {
    /// Like [`open`], with these settings.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Arc<dyn TileSource>> {
        let path = path.as_ref();
        let is_scheme = |scheme: &str| {
            ["http", "https", "s3"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
        };
        if let Some(url) =
            path.to_str().filter(|url| url.split_once("://").is_some_and(|url| is_scheme(url.0)))
        {
            // A signed address's query is a secret, which messages must not repeat.
            let name = Path::new(url.split('?').next().unwrap_or(url));
            #[cfg(feature = "remote")]
            return self.open_bytes(name, self.remote.open(url, name)?);
            #[cfg(not(feature = "remote"))]
            return Err(Error::file(name, "addresses need miptail's feature `remote`"));
        }
        if is_udim(path) {
            return Err(Error::file(
                path,
                "this names a UDIM set, where one of its files is needed",
            ));
        }
        let source = self.open_bytes(path, LazyFile::new(path)?)?;
        match &self.cache_folder {
            Some(folder) => self.through_cache(source, path, folder),
            None => Ok(source),
        }
    }

    /// Opens bytes from anywhere. `name` is for messages.
    pub fn open_bytes(
        &self,
        name: impl AsRef<Path>,
        bytes: impl ByteSource + 'static,
    ) -> Result<Arc<dyn TileSource>> {
        formats::open(&Input::new(name.as_ref(), Box::new(bytes)), self)
    }

    /// Like [`open_udim`], with these settings.
    pub fn open_udim(&self, pattern: impl AsRef<Path>) -> Result<Vec<UdimMember>> {
        let open = |(place, path): (_, std::path::PathBuf)| Ok((place, self.open(path)?));
        udim::files(pattern.as_ref())?.into_iter().map(open).collect()
    }

    fn through_cache(
        &self,
        source: Arc<dyn TileSource>,
        path: &Path,
        folder: &Path,
    ) -> Result<Arc<dyn TileSource>> {
        let (info, io) = (source.info(), |path, error| Error::io(path, error));
        let (desc, levels) = (info.desc(), info.stored_levels());
        let streams_well =
            levels.len() > 1 && levels[0].tile.is_none_or(|tile| tile.width < desc.extent.width);
        if streams_well
            || desc.shape != Shape::Flat
            || desc.format.bytes_for(desc.extent) <= WORTH_BAKING
        {
            return Ok(source);
        }
        let (file, mut hasher) =
            (path.metadata().map_err(|error| io(path, error))?, DefaultHasher::new());
        let whole_path = path.canonicalize().map_err(|error| io(path, error))?;
        (
            whole_path,
            file.len(),
            file.modified().ok(),
            desc,
            &self.channels,
            self.is_as_stored,
            self.color_space,
        )
            .hash(&mut hasher);
        let cached = folder.join(format!("{:016x}.tif", hasher.finish()));
        let open = || {
            OpenOptions::new().alpha(desc.alpha).open(&cached).and_then(|baked| {
                match baked.info().desc() == desc {
                    true => Ok(baked),
                    false => Err(Error::file(&cached, "it is not the picture that was baked")),
                }
            })
        };
        // Another process may bake it first, and be reading it. Only a bad one is replaced.
        let mut options = BakeOptions::new().compression(Compression::Zstd);
        options.yields = !cached.exists();
        let baked = open().or_else(|_| {
            std::fs::create_dir_all(folder).map_err(|error| io(folder, error))?;
            crate::bake(source.clone(), &cached, options)?;
            open()
        })?;
        let mut metadata = source.metadata();
        metadata.notes.push(format!("It streams from {}.", cached.display()));
        Ok(Arc::new(Relabelled(baked, metadata)))
    }
}
