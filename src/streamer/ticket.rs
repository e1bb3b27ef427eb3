//! Following one request.

use std::sync::Weak;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::Error;
use crate::engine::{Shared, State};
use crate::residency::{TicketId, TicketProgress};

/// Follows one [request](crate::Streamer::request_with_ticket), from any thread, whatever else is loading.
///
/// Dropping it leaves the request standing. It can outlive its streamer.
///
/// ```
/// use std::time::Duration;
/// use miptail::{Config, Cpu, Region, Sampler, Streamer, TicketStatus};
///
/// let mut streamer = Streamer::new(Cpu::new(), Config::default())?;
/// let map = streamer.add(miptail::terrain(1 << 20), Sampler::trilinear())?;
/// let ticket = streamer.request_with_ticket(map, 0, Region::new(0, 0, 512, 512))?;
/// match ticket.wait(Duration::from_secs(60)) {
///     TicketStatus::Resident => assert!(streamer.begin_frame()?.fetch(map, 0, [511, 511, 0]).exact),
///     TicketStatus::Failed(error) => return Err(error),
///     _ => ticket.cancel(),
/// }
/// # miptail::Result::<()>::Ok(())
/// ```
#[derive(Debug)]
pub struct Ticket {
    pub(super) shared: Weak<Shared>,
    pub(super) id: TicketId,
}

/// How far a [`Ticket`]'s request has got.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum TicketStatus {
    /// Some of its tiles are still on their way.
    Loading,
    /// All of its tiles have landed, and each stays until a frame that could read it has ended. The status
    /// does not change if they are evicted later.
    Resident,
    /// The rest has no room, at least until another frame has ended. The request still stands.
    OverBudget,
    /// One of its tiles has been given up, or the streamer has stopped. The request still stands, so it
    /// can yet succeed: by itself if the error [is transient](Error::is_transient), or after
    /// [`retry_failed`](crate::Streamer::retry_failed).
    Failed(Error),
    /// It was cancelled, its texture was removed or replaced first, or its streamer has been dropped.
    Cancelled,
}

impl Ticket {
    /// The status now. It does not wait for any load.
    pub fn poll(&self) -> TicketStatus {
        self.wait(Duration::ZERO)
    }

    /// Waits until the status is other than [`Loading`](TicketStatus::Loading), or `limit` has passed.
    ///
    /// Finish the frame first if this thread has one open, since the tiles may need pages that it holds.
    pub fn wait(&self, limit: Duration) -> TicketStatus {
        let Some(shared) = self.shared.upgrade() else { return TicketStatus::Cancelled };
        let outcome = |state: &mut State| match state.residency.ticket_progress(self.id) {
            TicketProgress::Busy => None,
            TicketProgress::Done => Some(TicketStatus::Resident),
            TicketProgress::NoRoom => Some(TicketStatus::OverBudget),
            TicketProgress::Failed(tile) => state.error_of(tile).map(TicketStatus::Failed),
            TicketProgress::Void => Some(TicketStatus::Cancelled),
        };
        match shared.wait_for(limit, outcome) {
            Ok(status) => status.unwrap_or(TicketStatus::Loading),
            Err(_) if shared.is_dropped.load(SeqCst) => TicketStatus::Cancelled,
            Err(error) => TicketStatus::Failed(error),
        }
    }

    /// Withdraws the request, and stops the loads that nothing else wants. Tiles that have landed stay
    /// until they are evicted.
    pub fn cancel(&self) {
        self.close(true);
    }

    fn close(&self, is_cancelled: bool) {
        let Some(shared) = self.shared.upgrade() else { return };
        // A stopped engine has nothing to withdraw.
        let _ = shared.edit(|state| {
            state.residency.close_ticket(self.id, is_cancelled);
            Ok(())
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.close(false);
    }
}
