//! What would get a command past an error. A program words it, with the names that it has for these settings.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Copy again from the start, and follow that copy.
    RestartFollowing,
    /// Leave the collection out of the selection.
    Deselect,
    /// Take the collection into the selection, or resync with another selection.
    Reselect,
    /// Check the source, or allow the follower to drop what the target holds.
    AllowDrop,
    /// Copy again from the start.
    StartOver,
    /// Scrub the collection instead, or discard the application's writes.
    DiscardWrites,
    /// Resync the way back, and drop the old names from MongoDB.
    ResyncAfterRename,
    /// Check the destination, or resync the way back over MongoDB's collection.
    ResyncOver,
    /// Give the active Region as the target or the standby.
    NameActiveRegion,
    /// Force the switch, without the latest writes.
    ForceSwitch,
    /// Run the failover again, and not only its repair.
    FinishSwitch,
    /// Run the failover again, forced if the old Region is lost.
    RetryOrForce,
    /// Allow more time, or compare only what the streams name.
    WaitOrTrustStreams,
}
