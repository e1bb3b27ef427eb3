//! Requests that can be polled, waited for and cancelled.

use std::time::Duration;

use super::streamers::{between_frames, miptail_streamer};
use super::types::{miptail_region, miptail_texture};
use super::{Out, given, guard, miptail_status};
use crate::{TextureId, Ticket, TicketStatus};

/// How far a ticket's request has got, unless it has failed.
pub const MIPTAIL_TICKET_LOADING: u32 = 0;
pub const MIPTAIL_TICKET_RESIDENT: u32 = 1;
/// The rest has no room, at least until another frame has ended. The request still stands.
pub const MIPTAIL_TICKET_OVER_BUDGET: u32 = 2;
/// It was cancelled, or its texture or streamer is gone.
pub const MIPTAIL_TICKET_CANCELLED: u32 = 3;

/// Follows one request. Any number of threads can use it at once, and it can outlive its streamer.
pub struct miptail_ticket(Ticket);

/// Starts to load a region ahead of others, and gives a ticket for that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_request_with_ticket(
    streamer: Option<&mut miptail_streamer>,
    texture: miptail_texture,
    level: u32,
    region: miptail_region,
    ticket: *mut *mut miptail_ticket,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let out = unsafe { Out::new(ticket, "ticket") }?;
        let id = TextureId::from_bits(texture);
        let ticket = between_frames(streamer)?.request_with_ticket(id, level, region.into())?;
        out.set(Box::into_raw(Box::new(miptail_ticket(ticket))));
        Ok(())
    })
}

/// Waits until the request is no longer loading, or the time has passed. With 0, it only polls. `state`
/// gets a MIPTAIL_TICKET_. If a tile has failed, this returns MIPTAIL_LOAD instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_ticket_wait(
    ticket: Option<&miptail_ticket>,
    milliseconds: u64,
    state: *mut u32,
) -> miptail_status {
    guard(|| {
        // SAFETY: the header's contract.
        let out = unsafe { Out::new(state, "state") }?;
        out.set(match given(ticket, "ticket")?.0.wait(Duration::from_millis(milliseconds)) {
            TicketStatus::Loading => MIPTAIL_TICKET_LOADING,
            TicketStatus::Resident => MIPTAIL_TICKET_RESIDENT,
            TicketStatus::OverBudget => MIPTAIL_TICKET_OVER_BUDGET,
            TicketStatus::Cancelled => MIPTAIL_TICKET_CANCELLED,
            TicketStatus::Failed(error) => return Err(error),
        });
        Ok(())
    })
}

/// Withdraws the request, and stops the loads that nothing else wants.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_ticket_cancel(ticket: Option<&miptail_ticket>) -> miptail_status {
    guard(|| given(ticket, "ticket").map(|ticket| ticket.0.cancel()))
}

/// Frees the ticket, which can be null. Its request goes on.
#[unsafe(no_mangle)]
pub extern "C" fn miptail_ticket_free(ticket: Option<Box<miptail_ticket>>) {
    super::free(ticket);
}
