//! Hands the library's `tracing` events to a C function.

use std::ffi::{c_char, c_void};
use std::fmt::Write;
use std::sync::OnceLock;

use parking_lot::RwLock;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

use super::types::choose;
use super::{User, c_text, guard, miptail_status};
use crate::Error;

pub const MIPTAIL_EVENT_ERROR: u32 = 0;
pub const MIPTAIL_EVENT_WARN: u32 = 1;
pub const MIPTAIL_EVENT_INFO: u32 = 2;
pub const MIPTAIL_EVENT_DEBUG: u32 = 3;
pub const MIPTAIL_EVENT_TRACE: u32 = 4;
const LEVELS: [Level; 5] = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];

/// Hears of an event: a MIPTAIL_EVENT_, and one line of text that lasts for the call. It is called from any thread,
/// while streaming waits for it, and must not call miptail.
pub type miptail_event_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, level: u32, text: *const c_char)>;

static HANDLER: RwLock<Option<(Level, miptail_event_fn, User)>> = RwLock::new(None);

struct Forwarder;

/// The library has no spans.
impl Subscriber for Forwarder {
    fn register_callsite(&self, site: &'static Metadata<'static>) -> Interest {
        if site.target().starts_with("miptail") { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, site: &Metadata) -> bool {
        HANDLER.read().is_some_and(|(most, ..)| *site.level() <= most)
    }

    fn event(&self, event: &Event) {
        let mut text = String::new();
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            // Writing to a string cannot fail.
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let level =
            LEVELS.iter().position(|level| level == event.metadata().level()).unwrap_or_default();
        if let Some((_, Some(hear), user)) = *HANDLER.read() {
            // SAFETY: the caller's function, which the lock keeps from being replaced meanwhile.
            unsafe { hear(user.get(), level as u32, c_text(&text).as_ptr()) };
        }
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// Has `hear` called with the events of all streamers in the process, from errors down to `level`. Null stops the
/// calls. Once this returns, the last function is not being called, and never is again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_set_event_handler(
    level: u32,
    hear: miptail_event_fn,
    user: *mut c_void,
) -> miptail_status {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    guard(|| {
        let level = choose(&LEVELS, level, "level of events")?;
        if !*IS_INSTALLED.get_or_init(|| tracing::subscriber::set_global_default(Forwarder).is_ok())
        {
            return Err(Error::Unsupported(
                "events already go to a `tracing` subscriber of this program's".into(),
            ));
        }
        *HANDLER.write() = hear.is_some().then_some((level, hear, User(user)));
        Ok(())
    })
}
