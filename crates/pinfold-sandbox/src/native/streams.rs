//! Chooses what a command's three standard streams are: pipes, or a terminal of the sandbox's own.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::fstat;

use super::child::Stream;
use super::input::{self, Feed};
use super::slots::{Slot, Slots};
use super::step::{Action, Need, Place, Step};
use super::terminal::Terminal;
use crate::executor::{Input, Job, Output};
use crate::meter::Sink;

/// The host's ends of the streams.
pub(super) struct Streams {
    pub feeds: Vec<Feed>,
    pub outputs: Vec<(OwnedFd, Sink)>,
    pub terminal: Option<Terminal>,
    /// Whether that terminal is the command's input too.
    is_interactive: bool,
}

impl Streams {
    /// Also gives the command's ends, and adds the steps that make them. A terminal comes from `multiplexer`.
    pub(super) fn new(job: &Job, multiplexer: &str, steps: &mut Vec<Step>) -> io::Result<(Self, [Stream; 3])> {
        let inherits = job.output == Output::Inherit;
        if let Some(channel) = &job.channel {
            let mut streams = Self { feeds: Vec::new(), outputs: Vec::new(), terminal: None, is_interactive: false };
            let input = Stream::Fd(channel.input.try_clone()?.into());
            let output = streams.pipe(Sink::Channel(Arc::clone(channel)))?;
            let error = streams.pipe(if inherits { Sink::own(io::stderr())? } else { Sink::Stderr })?;
            return Ok((streams, [input, output, error]));
        }
        let has_terminal = inherits && io::stdout().is_terminal();
        let is_interactive =
            has_terminal && matches!(job.input, Input::Inherit) && io::stdin().is_terminal() && Terminal::takes_keys();
        let (input, feed) =
            if is_interactive { (Stream::Slot(Slot::Terminal), None) } else { input::open(&job.input)? };
        if matches!(input, Stream::Slot(Slot::Null)) {
            steps.push(Step(Action::Open { at: Place::view("/dev/null"), slot: Slot::Null }, Need::Always));
        }
        let mut streams = Self { feeds: Vec::from_iter(feed), outputs: Vec::new(), terminal: None, is_interactive };
        let output = if has_terminal {
            steps.push(Step(Action::Terminal { multiplexer: Place::view(multiplexer) }, Need::Always));
            Stream::Slot(Slot::Terminal)
        } else {
            streams.pipe(if inherits { Sink::own(io::stdout())? } else { Sink::Stdout })?
        };
        // Two streams to one place share a pipe, which keeps their order.
        let error = match &output {
            Stream::Fd(fd) if inherits && is_one_file() => Stream::Fd(fd.try_clone()?),
            Stream::Slot(slot) if is_one_file() => Stream::Slot(*slot),
            _ => streams.pipe(if inherits { Sink::own(io::stderr())? } else { Sink::Stderr })?,
        };
        Ok((streams, [input, output, error]))
    }

    fn pipe(&mut self, sink: Sink) -> io::Result<Stream> {
        let (reader, writer) = io::pipe()?;
        self.outputs.push((reader.into(), sink));
        Ok(Stream::Fd(writer.into()))
    }

    /// Sets the sandbox's terminal up, before the command starts.
    pub(super) fn prepare(&self, slots: &Slots) -> io::Result<()> {
        slots.get(Slot::Master).map_or(Ok(()), |master| Terminal::imitate(master, self.is_interactive))
    }

    /// Takes the sandbox's terminal over, once the command has started.
    pub(super) fn attach(&mut self, slots: &mut Slots) -> io::Result<()> {
        let Some(master) = slots.take(Slot::Master) else { return Ok(()) };
        self.outputs.push((master.try_clone()?, Sink::own(io::stdout())?));
        // A pager reads its keys from the terminal even when its input is a pipe.
        let keys = if self.is_interactive { input::own_input() } else { File::open("/dev/tty").map(OwnedFd::from) };
        if let Some(keys) = keys.ok().filter(|_| Terminal::takes_keys()) {
            self.feeds.push(Feed::new(keys, master.try_clone()?, None));
        }
        self.terminal = Some(Terminal::new(master, self.is_interactive)?);
        Ok(())
    }
}

pub(crate) fn is_one_file() -> bool {
    let both = fstat(io::stdout()).ok().zip(fstat(io::stderr()).ok());
    both.is_some_and(|(output, error)| (output.st_dev, output.st_ino) == (error.st_dev, error.st_ino))
}
