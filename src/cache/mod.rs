//! Blocking lookups for a renderer on the CPU. There are no frames and no other threads: a lookup that lacks
//! a tile reads it there and then.

mod recent;
mod tiles;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use recent::Recent;
use tiles::{Owner, Tiles};

use crate::error::require;
use crate::filter::{Plan, Reader, Texture, enter_set};
use crate::texture::{Address, Derivatives, Lookup, Sampler, Shape, Slot, TextureDesc};
use crate::{Error, Result, TileSource};

/// The limits that a [`TextureCache`] keeps to.
#[derive(Clone, Copy, Debug)]
pub struct CacheOptions {
    budget: u64,
    open_files: usize,
}

impl Default for CacheOptions {
    fn default() -> Self {
        Self { budget: 1 << 30, open_files: 128 }
    }
}

impl CacheOptions {
    /// A budget of 1 GiB, and 128 open files.
    pub fn new() -> Self {
        Self::default()
    }

    /// The memory for decoded tiles, in bytes: at least 1 MiB. It is taken as it is needed.
    ///
    /// Some things can exceed a very small budget. Each thread holds on to the last 8 tiles that it has read.
    /// Files that lack levels, or tiles of a power of two up to 256 KiB, need up to 16 MiB to work in. And a
    /// JPEG or another untiled picture is whole in memory while it is decoded. If it cannot stay there, it goes to
    /// a temporary file.
    pub fn budget(self, budget: u64) -> Self {
        Self { budget, ..self }
    }

    /// How many sources may hold a file open, apart from those that threads are reading at the moment.
    pub fn open_files(self, open_files: usize) -> Self {
        Self { open_files, ..self }
    }
}

/// What a [`TextureCache`] has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Tiles that have been read.
    pub loads: u64,
    /// Tiles that were dropped to make room.
    pub evictions: u64,
    /// Tiles that could not be read.
    pub failures: u64,
    /// How much of the budget is taken.
    pub bytes: u64,
    /// The most that has been.
    pub peak_bytes: u64,
}

/// Exact lookups from any thread, in a fixed amount of memory. Clones share it.
///
/// It takes the place of OpenImageIO's `TextureSystem`. Its filters are those of a streamer on the
/// [`Cpu`](crate::Cpu), but a lookup waits for its tiles, and so is always exact.
///
/// ```
/// use miptail::{CacheOptions, Interpolation, Lookup, Sampler, TextureCache};
///
/// let cache = TextureCache::new(CacheOptions::new().budget(256 << 20))?;
/// let map = cache.add(miptail::terrain(1 << 20), Sampler::anisotropic(16).v_up())?;
/// let lookup = Lookup::grad([0.25, 0.75], [1e-6, 0.0], [0.0, 8e-6]);
/// let color = map.sample(lookup.interpolation(Interpolation::SmartBicubic))?;
/// assert!(color[3] > 0.999);
/// # miptail::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct TextureCache(Arc<Tiles>);

/// A texture or a UDIM set of a [`TextureCache`]. Threads can share it, and clones share its tiles. When
/// the last is dropped its file is closed, and its tiles make way for others like any that nobody reads.
#[derive(Clone)]
pub struct CachedTexture(Arc<Kind>);

enum Kind {
    One(Box<Picture>),
    Set(Sampler, FxHashMap<[u32; 2], Picture>),
}

struct Picture {
    owner: Arc<Owner>,
    texture: Texture,
}

impl Picture {
    fn new(owner: Arc<Owner>, sampler: Sampler) -> Result<Self> {
        sampler.validate(&owner.layout.desc)?;
        let sampler = if owner.is_rgb { sampler.opaque_border() } else { sampler };
        Ok(Self { texture: Texture::new(Slot(0), owner.layout, sampler, owner.edge_levels), owner })
    }
}

impl TextureCache {
    /// An empty cache.
    pub fn new(CacheOptions { budget, open_files }: CacheOptions) -> Result<Self> {
        require!(budget >= 1 << 20, "a texture cache's budget is {budget} bytes, under 1 MiB");
        require!(open_files > 0, "a texture cache needs a limit of at least 1 open file");
        Ok(Self(Arc::new(Tiles::new(budget, open_files))))
    }

    /// Adds a texture. Nothing is read until it is sampled.
    pub fn add(
        &self,
        source: impl TileSource + 'static,
        sampler: Sampler,
    ) -> Result<CachedTexture> {
        let picture = Picture::new(Owner::new(&self.0, Arc::new(source))?, sampler)?;
        Ok(CachedTexture(Kind::One(picture.into()).into()))
    }

    /// Adds flat textures as one, as [`Streamer::add_udim`](crate::Streamer::add_udim) does.
    pub fn add_udim(
        &self,
        members: impl IntoIterator<Item = ([u32; 2], Arc<dyn TileSource>)>,
        sampler: Sampler,
    ) -> Result<CachedTexture> {
        let mut owners = FxHashMap::default();
        for (place @ [u, v], source) in members {
            let is_flat = source.info().desc().shape == Shape::Flat;
            require!(is_flat, "the member of a UDIM set at {u},{v} is not flat");
            let other = owners.insert(place, Owner::new(&self.0, source)?);
            require!(other.is_none(), "a UDIM set has two members at {u},{v}");
        }
        CachedTexture::of_members(owners, sampler)
    }

    /// Tallies and memory use.
    pub fn stats(&self) -> CacheStats {
        self.0.stats()
    }
}

impl CachedTexture {
    fn of_members(
        owners: impl IntoIterator<Item = ([u32; 2], Arc<Owner>)>,
        sampler: Sampler,
    ) -> Result<Self> {
        let member =
            |(place, owner)| Ok((place, Picture::new(owner, sampler.address(Address::Clamp))?));
        Ok(Self(Kind::Set(sampler, owners.into_iter().map(member).collect::<Result<_>>()?).into()))
    }

    /// The same tiles, through another sampler.
    pub fn with_sampler(&self, sampler: Sampler) -> Result<Self> {
        match &*self.0 {
            Kind::One(own) => {
                Ok(Self(Kind::One(Picture::new(own.owner.clone(), sampler)?.into()).into()))
            }
            Kind::Set(_, members) => Self::of_members(
                members.iter().map(|(place, own)| (*place, own.owner.clone())),
                sampler,
            ),
        }
    }

    /// Has later lookups read its tiles again, those that have failed included. Call it when its source's texels
    /// have changed. A file that has been rewritten must be opened and added again instead.
    pub fn invalidate(&self) {
        match &*self.0 {
            Kind::One(own) => own.owner.invalidate(),
            Kind::Set(_, members) => members.values().for_each(|own| own.owner.invalidate()),
        }
    }

    /// Its shape, size and format, with any blocks decoded. A UDIM set has none.
    pub fn desc(&self) -> Option<TextureDesc> {
        if let Kind::One(own) = &*self.0 { Some(own.owner.layout.desc) } else { None }
    }

    /// The filtered linear colour. It waits for any tile that must be read.
    ///
    /// A tile that cannot be read is tried three times. Lookups that need it then fail at once, for a second
    /// if the failure [is transient](Error::is_transient), and otherwise until it is evicted or
    /// [invalidated](Self::invalidate).
    #[inline]
    pub fn sample(&self, lookup: Lookup) -> Result<[f32; 4]> {
        self.color(&lookup).map_err(|error| *error)
    }

    /// To copy a lookup or an error that has only just been written is a good part of a sample's time.
    #[inline(never)]
    fn color(&self, lookup: &Lookup) -> Result<[f32; 4], Box<Error>> {
        self.filter(
            lookup,
            false,
            #[inline(always)]
            |reader, plan| reader.color(plan),
            |color| color,
        )
    }

    /// Like [`sample`](Self::sample), with the colour's derivatives.
    pub fn derivatives(&self, lookup: Lookup) -> Result<Derivatives> {
        let flat = |color| [color, [0.0; 4], [0.0; 4]];
        let [color, du, dv] = self
            .filter(&lookup, true, |reader, plan| reader.derivatives(plan), flat)
            .map_err(|error| *error)?;
        Ok(Derivatives { color, du, dv, exact: true })
    }

    /// `flat` makes a result of a colour that is from no texel.
    #[inline(always)]
    fn filter<T>(
        &self,
        lookup: &Lookup,
        has_derivatives: bool,
        read: impl FnOnce(&mut Reader<Recent>, &Plan) -> T,
        flat: impl FnOnce([f32; 4]) -> T,
    ) -> Result<T, Box<Error>> {
        let in_member;
        let (picture, lookup, flips_v) = match &*self.0 {
            Kind::One(own) => (&**own, lookup, own.texture.sampler.flips_v(false)),
            Kind::Set(sampler, members) => {
                if lookup.origin.is_some() || lookup.is_direction {
                    return Err(invalid(
                        "a UDIM set is sampled by u and v, not by texel or by direction",
                    ));
                }
                match enter_set(lookup).and_then(|(place, own)| Some((members.get(&place)?, own))) {
                    Some((member, own)) => {
                        in_member = own;
                        (member, &in_member, sampler.flips_v(true))
                    }
                    None => return Ok(flat(sampler.fallback)),
                }
            }
        };
        let Some(plan) = picture.texture.plan(lookup, flips_v, has_derivatives) else {
            return Err(invalid("a volume takes only plain lookups, by level or by gradients"));
        };
        let mut reader = picture.texture.reader(Recent::new(&picture.owner));
        let result = read(&mut reader, &plan);
        match reader.pages.finish() {
            None => Ok(result),
            Some(failure) => Err(failure),
        }
    }
}

#[cold]
fn invalid(reason: &str) -> Box<Error> {
    Error::Invalid(reason.into()).into()
}

impl std::fmt::Debug for TextureCache {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("TextureCache").field(&self.stats()).finish()
    }
}

impl std::fmt::Debug for CachedTexture {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("CachedTexture").field(&self.desc()).finish()
    }
}
