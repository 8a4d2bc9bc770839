//! The CPU of pushes and fetches once more, with Celeborn's own client as the driver.

use anyhow::{Result, anyhow};
use creel_testkit::celeborn::{Driver, JavaError, Shape};
use creel_testkit::peers;

use super::cpu::UNIT;
use super::server::new_application;
use super::{Figure, Rivals, Server, gib, with_resident_memory};

/// About half a GiB.
const SHAPE: Shape =
    Shape { maps: 4, partitions: 500, batches: 4, batch_bytes: 64 << 10, merged: false };

pub fn cpu(rivals: &Rivals) -> Result<Vec<Figure>> {
    let driver = Driver::start(&peers::SPARK.fetch()?, &peers::CELEBORN_CLIENT.fetch()?);
    let failed = |error: JavaError| anyhow!("{error:?}");
    let sample = |server: &Server| {
        let settings = [
            ("celeborn.client.shuffle.compression.codec", "NONE"),
            // Or a task whose window is full sleeps for 50 ms, and both workers mostly idle.
            ("celeborn.client.push.limit.inFlight.sleepInterval", "1ms"),
        ];
        let application = driver
            .application(&new_application(), server.master.endpoint(), &settings)
            .map_err(failed)?;
        let shuffle = application.shuffle(0, SHAPE);
        let write = || shuffle.write_all().and_then(|()| shuffle.await_commit()).map_err(failed);
        let push = with_resident_memory(SHAPE.bytes(), || server.cpu_during(write))?;
        let fetch = server.cpu_during(|| shuffle.read_all().map_err(failed))?;
        application.stop().map_err(failed)?;
        server.wait_until_empty();
        Ok([push, fetch].map(|seconds| seconds / gib(SHAPE.bytes())))
    };
    let samples = rivals.in_turn(3, |pair| sample(&pair.first))?;
    let figure = |(index, name): (usize, &'static str)| {
        let [creel, peer] =
            samples.each_ref().map(|samples| samples.iter().map(|both| both[index]).collect());
        Figure { name, unit: UNIT, creel, peer, floor: Vec::new() }
    };
    Ok(["stock_push_cpu", "stock_fetch_cpu"].into_iter().enumerate().map(figure).collect())
}
