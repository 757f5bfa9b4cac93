//! What to do about an error of a migration, in the words of the command line.

use dynaport_store::rekey::RekeyError;
use dynaport_transfer::{Advice, Error};

/// The rest of the error's message. Empty if it needs none.
pub fn on(error: &Error) -> String {
    let advice = match error {
        Error::OtherScope { selection, .. } => {
            let globs: String = selection.iter().map(|glob| format!(" --ns '{glob}'")).collect();
            return format!("{globs}; give that source, or use --prefix for another migration");
        }
        Error::Advised { advice, .. } => worded(*advice),
        Error::NoRekey => "; begin one with --plan, or check --ns",
        Error::Rekey { cause, .. } if matches!(**cause, RekeyError::Unfit(_)) => {
            ". The application is not affected. Change the document and run this again, or give up: with --abort, or during an abort with --finish"
        }
        Error::NothingToRepair => "; check --ns",
        Error::Blocked { .. } => " and pass it with --plan",
        Error::OtherPlan { .. } => {
            ". Leave out --plan to go on, use --prefix for new tables, or --start-over to replace these"
        }
        Error::Occupied { .. } => {
            ". Use --prefix or another --target for new tables, or --start-over to replace these"
        }
        Error::TableGone { .. } => "; copy again with --start-over",
        Error::WorkerStalled { .. } => ". Start over after that, or take the risk with --accept-late-batches",
        Error::WorkersRunning => "; leave out --start-over to join them, or stop them first",
        Error::WrittenSince { .. } => {
            ". Use --prefix for new tables, or add --discard-writes to --start-over"
        }
        Error::CopyAfterCutover(_) => ". Use --prefix or another --target for new tables",
        Error::UnknownBlocker(_) => "; `dynaport status` lists those that it has",
        Error::NothingCopied => "; check --target, --out and --prefix",
        Error::NotCopied(_) => "; copy it, or leave it out with --ns",
        Error::Unfinished(_) => "; finish it, or leave it out with --ns",
        Error::NothingSelected => "; check --ns",
        Error::TooManyDuplicates(_) => {
            "; check it and the plan's unique indexes, or take one collection at a time with --ns"
        }
        Error::ForeignFolder(_) => "; choose another --out",
        Error::NotFollowing => {
            ". Begin with `dynaport migrate URI --follow`; over an earlier copy, add --start-over, or \
             keep its documents with `dynaport follow URI --resync`"
        }
        Error::StillCopying(_) => "; `dynaport migrate URI --follow` finishes it",
        Error::Dropped(_) => {
            ". If that was meant, `dynaport follow URI --allow-drop` deletes them and goes on"
        }
        Error::TooManyUnstorable { .. } => ". Change it and use --start-over",
        Error::HistoryLost(_) => {
            ". Run `dynaport follow URI --resync`, which compares everything and mends the target, or \
             copy again with `dynaport migrate URI --follow --start-over`"
        }
        Error::AlreadyCutOver { .. } => "; `dynaport follow URI --reverse` keeps MongoDB current",
        Error::NotCarriedBack { .. } => {
            ". Stop all that writes to either and run this again; with --resync, MongoDB is made equal to \
             the target"
        }
        Error::WayBackLost(_) => {
            ". Run `dynaport follow URI --reverse --resync`, which compares everything and mends MongoDB"
        }
        _ => "",
    };
    advice.into()
}

fn worded(advice: Advice) -> &'static str {
    match advice {
        Advice::RestartFollowing => "; run `dynaport migrate URI --follow --start-over`",
        Advice::Deselect => "; leave it out with --ns",
        Advice::Reselect => {
            ". Take it in with the URI or --ns, or choose anew what is followed with `dynaport follow URI \
             --resync --ns GLOB`"
        }
        Advice::AllowDrop => ". Check the URI; with --allow-drop the target is made equal to it all the same",
        Advice::StartOver => "; use --start-over to copy it again",
        Advice::DiscardWrites => {
            ". `dynaport repair` mends its index entries and keeps its documents; --repair with \
             --discard-writes makes it as the source is"
        }
        Advice::ResyncAfterRename => {
            ". Go on with --resync, and drop from MongoDB any name that the target no longer has"
        }
        Advice::ResyncOver => ". Check the URI; --resync makes it equal to the target, whatever it holds",
        Advice::NameActiveRegion => "; give it as --target or --standby",
        Advice::ForceSwitch => "; --force switches without its latest writes",
        Advice::FinishSwitch => "; run `dynaport failover` without --repair",
        Advice::RetryOrForce => "; run this again, with --force if that Region is lost",
        Advice::WaitOrTrustStreams => {
            ". Raise --wait, or give --trust-streams to compare only what the streams name, which cannot \
             prove that nothing is lost"
        }
    }
}
