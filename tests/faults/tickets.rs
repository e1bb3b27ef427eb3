//! A ticket follows its own request, whatever becomes of the others.

use std::time::Duration;

use miptail::{Error, Region, Sampler, TicketStatus, Waited};

use crate::scripted::{Gate, Scripted, mipmapped};
use crate::{FOREVER, marked, streamer};

const REGION: Region = Region::new(100, 100, 500, 300);

#[test]
fn a_ticket_waits_only_for_its_own_tiles_and_from_any_thread() {
    let (mut streamer, gate) = (streamer(), Gate::default());
    let held = streamer.add(gate.source(mipmapped(1024, 128)), Sampler::point()).unwrap();
    let free = streamer.add(marked(1, 1024), Sampler::point()).unwrap();
    let [late, early] = [held, free].map(|id| streamer.request_with_ticket(id, 0, REGION).unwrap());
    assert!(matches!(early.wait(FOREVER), TicketStatus::Resident));
    assert!(matches!(late.poll(), TicketStatus::Loading));
    assert!(matches!(late.wait(Duration::from_millis(20)), TicketStatus::Loading));

    let waiter = std::thread::spawn(move || late.wait(FOREVER));
    gate.open();
    assert!(matches!(waiter.join().unwrap(), TicketStatus::Resident));
    let frame = streamer.begin_frame().unwrap();
    assert!(REGION.positions().step_by(97).all(|at| frame.fetch(held, 0, at).exact));
}

#[test]
fn cancelling_stops_the_loads_that_nothing_else_wants_and_dropping_does_not() {
    let (mut streamer, gate) = (streamer(), Gate::default());
    let id = streamer.add(gate.source(mipmapped(4096, 128)), Sampler::point()).unwrap();
    let wide = streamer.request_with_ticket(id, 0, Region::new(0, 0, 1024, 1024)).unwrap();
    drop(streamer.request_with_ticket(id, 0, Region::new(896, 896, 1, 1)).unwrap());
    gate.wait_for_arrivals(1);
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| wide.wait(FOREVER));
        wide.cancel();
        assert!(matches!(waiter.join().unwrap(), TicketStatus::Cancelled));
    });
    gate.open();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert!(streamer.stats().tiles.loads <= 17);
    assert!(streamer.begin_frame().unwrap().fetch(id, 0, [896, 896, 0]).exact);
}

#[test]
fn a_ticket_gives_the_error_of_its_tile() {
    let mut streamer = streamer();
    let source = Scripted(mipmapped(1024, 128), |level, region: Region| match (level, region.x) {
        (0, 256) => Err(Error::other("bad checksum")),
        _ => Ok(()),
    });
    let id = streamer.add(source, Sampler::point()).unwrap();
    let [bad, good] = [REGION, Region::new(0, 0, 256, 256)]
        .map(|region| streamer.request_with_ticket(id, 0, region).unwrap());
    let status = bad.wait(FOREVER);
    let TicketStatus::Failed(Error::Load { region, .. }) = status else { panic!("{status:?}") };
    assert_eq!(region.x, 256);
    assert!(matches!(good.wait(FOREVER), TicketStatus::Resident));
}

#[test]
fn a_ticket_is_cancelled_with_its_texture_or_its_streamer() {
    let (mut streamer, gate) = (streamer(), Gate::default());
    let mut request = |_| {
        let id = streamer.add(gate.source(mipmapped(1024, 128)), Sampler::point()).unwrap();
        (id, streamer.request_with_ticket(id, 0, REGION).unwrap())
    };
    let [removed, replaced, orphaned] = [0, 1, 2].map(&mut request);
    streamer.remove(removed.0).unwrap();
    streamer.replace(replaced.0, marked(1, 1024)).unwrap();
    assert!(matches!(orphaned.1.poll(), TicketStatus::Loading));
    let waiter = std::thread::spawn(move || orphaned.1.wait(FOREVER));
    for ticket in [removed.1, replaced.1] {
        assert!(matches!(ticket.poll(), TicketStatus::Cancelled));
    }
    drop(streamer);
    gate.open();
    assert!(matches!(waiter.join().unwrap(), TicketStatus::Cancelled));
}

#[test]
fn a_request_that_has_no_room_says_so_and_goes_on_after_a_frame() {
    let mut streamer = streamer();
    let id = streamer.add(marked(1, 4096), Sampler::point()).unwrap();
    let mut request =
        |y| streamer.request_with_ticket(id, 0, Region::new(0, y, 2048, 512)).unwrap();
    let (first, second) = (request(0), request(512));
    assert!(matches!(first.wait(FOREVER), TicketStatus::Resident));
    assert!(matches!(second.wait(FOREVER), TicketStatus::OverBudget));
    streamer.begin_frame().unwrap().finish().unwrap();
    assert!(matches!(second.wait(FOREVER), TicketStatus::Resident));
}
