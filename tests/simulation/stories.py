"""What the people and the model have seen and done in each run: the oracle's memory."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Thread:
    """One line of history: a conversation, a fork, a sub-agent's task or a gateway session."""

    repeat_scope: object = field(default_factory=object)
    """Shared by a conversation and its sub-agents, forks and undos."""
    read_outsider: bool = False
    unseen: list = field(default_factory=list)
    """Effects that its model was not shown, or was made to forget."""
    stories: list = field(default_factory=list)

    def branch(self, read_outsider):
        return Thread(self.repeat_scope, read_outsider, list(self.unseen))


@dataclass
class AcceptedPlan:
    plan: object
    person: str
    """Who accepted it. Empty if code did."""
    clock_time: int
    effects_before: int
    """How many effects the books held then."""


@dataclass
class Rejection:
    pending: object
    story: Story
    step: int
    after_reply: int


@dataclass
class Steer:
    text: str
    read: bool = False


@dataclass(eq=False)
class Story:
    id: str
    agent: str
    kind: str
    """`task`, `fork`, `undo`, `call` or `sub-agent`."""
    thread: Thread
    cap_scope: object = field(default_factory=object)
    """Shared by the runs that share their per-run caps."""
    parent: Story | None = None
    children: list = field(default_factory=list)
    began_calm: bool = False
    began_after_reply: int = 0
    """How many replies its parent's model had given."""
    driver: object = None
    """The job that took the run last."""

    # The model's side. The calls that are open now come from its latest reply.
    replies: int = 0
    proposed_in_process: object = None
    """Unset until it has proposed a call, and again once its history is rewound."""
    proposed_in_step: int = 0
    proposed_after_outsider: bool = False
    proposed_before_steer: bool = False
    answered: bool = False
    retries: dict = field(default_factory=dict)
    """By tool and memo, the id of the call that the model is trying again."""
    told_denied: set = field(default_factory=set)

    # The people's side.
    plans: dict = field(default_factory=dict)
    """Each `AcceptedPlan`, by the id of its decision. The last is in force."""
    steers: list = field(default_factory=list)
    rejections: list = field(default_factory=list)
    cancelled: bool = False
    reviewed_up_to: int = 0
    """How many effects the books held at its last review."""
    to_undo: list = field(default_factory=list)
    """The effects that people have asked this run to undo."""
    to_forget: list = field(default_factory=list)
    """Those of a stretch that was sent back. Its model still sees them, until it has gone back."""

    @property
    def lineage(self):
        """This run, and each run above it."""
        return [self, *self.parent.lineage] if self.parent else [self]

    @property
    def family(self):
        """This run, and each run below it."""
        return [self, *(each for child in self.children for each in child.family)]

    @property
    def plan(self):
        return next(reversed(self.plans.values()), None)

    @property
    def has_own_results(self):
        """Whether the last results that its model is shown are surely not an earlier run's."""
        process = self.proposed_in_process
        return bool(process) and self.proposed_in_step not in process.failed_in_steps

    @property
    def unread_steers(self):
        return [each for each in self.steers if not each.read]


def begin(job, run_id, agent, parent_id):
    """The story of a run that a job is about to drive for the first time."""
    world = job.world
    if forgotten := world.stories.get(run_id):  # Its process died before the run was stored.
        forgotten.thread.stories.remove(forgotten)
        if forgotten.parent:
            forgotten.parent.children.remove(forgotten)
    if parent := world.stories.get(parent_id):
        thread = parent.thread.branch(parent.proposed_after_outsider)
        story = Story(run_id, agent, "sub-agent", thread, parent.cap_scope, parent)
        story.began_after_reply = parent.replies
        parent.children.append(story)
        world.count("nested sub-agents" if parent.parent else "sub-agents")
    else:
        story = Story(run_id, agent, job.kind, **job.facts)
    story.began_calm, story.proposed_in_step = world.calm, world.step
    story.proposed_after_outsider = story.thread.read_outsider
    story.thread.stories.append(story)
    world.stories[run_id] = story
    world.note(f"{run_id} begins: a {story.kind} of {agent}")
    return story


def note_unfinished_sub_agents(books, thread):
    """The model is about to go on, so a sub-agent that has not answered never will."""
    for story in thread.stories:
        for child in story.children:
            if not child.answered:
                thread.unseen += [each for each in books.under(child) if each not in thread.unseen]
