//! The English words that the rules know. A word ends at its apostrophe.

/// These may stand before a request, or before a name that is spoken to.
pub const LEADS: &str = "hey hi hello yo good morning afternoon evening sorry ok okay alright yes yeah yep sure oh hmm um \
    btw actually anyway please so now also and but first then next finally afterwards meanwhile";
pub const LATER: &str = "then next finally afterwards";
/// Before a name, these put it in an order that could be read either way.
pub const VAGUE_ORDER: &str = "after before once when until";
/// In a request that follows another, these make it depend on that one.
pub const WAITING: &str = "if unless whenever afterwards soon wait";
pub const RESULTS: &str = "result results output outcome";
pub const SEQUELS: &str = "step second secondly followed success failure otherwise";
/// After one of these, "if" and "when" begin what is to be found out.
pub const WONDERING: &str = "check see verify confirm test know me us out";
pub const EXCEPTIONS: &str = "except but excluding apart other minus without";
pub const PLEAS: &str = "please pls plz kindly ptal";
/// Before "you to", or a name that "to" follows.
pub const WISHES: &str = "need want like";
pub const THANKS: &str = "thanks thank thx ty cheers";
pub const PRAISE: &str = "great good nice perfect awesome excellent brilliant amazing cool lgtm kudos congrats well";
/// After "no" or "never", these wave something off.
pub const TRIFLES: &str = "worries worry problem mind";
/// A name after one of these is only kept informed.
pub const COPIES: &str = "cc fyi";
/// These may still follow a name that ends a request, as may thanks and pleas.
pub const AFTERTHOUGHTS: &str = "you asap now today again too";
pub const CONDITIONS: &str = "when whenever if once";

pub const MODALS: &str = "can could would will should";
pub const BE: &str = "is are was were isn aren wasn weren s";
pub const AUXILIARIES: &str = "has have had did does hasn haven hadn didn doesn won wouldn couldn cannot";
/// After a name, these make it the subject of a statement, as do the three lists before.
pub const REPORTS: &str = "said says wrote thinks found made ran told knows wants needs seems looks sounds appears keeps \
    works gets gave got took went broke sent kept left caught already rocks agree agrees disagree disagrees";
pub const ADVERBS: &str = "just also still never always really only both probably apparently";
pub const QUESTION_WORDS: &str = "what which why how who where when";
pub const YOU: &str = "you u";
pub const SUBJECTS: &str = "you u i we they anyone anybody someone who";
/// These begin a verb's object.
pub const DETERMINERS: &str =
    "the a an any this that these those it them me us my our your all what which why how who where if whether";
/// What is said of a thing. It completes a clause, so a name after it is no part of that.
pub const STATES: &str = "green red ready done fine ok safe stable live slow stuck flaky wrong right broken broke failed \
    failing fails passed passing passes crashed happened changed";

/// A clause that begins with one of these is a command.
pub const VERBS: &str = "add analyse analyze answer apply approve assess audit benchmark bring build bump calculate cancel carry change \
    check clean close collect commit compare compile complete compute confirm continue convert copy correct count create \
    debug delete deploy describe design diagnose dig do document double download draft draw edit estimate evaluate examine \
    explain export extract fetch figure file fill find finish fix follow format gather generate get give go handle help \
    implement import improve inspect install investigate list look make measure mend merge migrate move open optimise \
    optimize outline patch pick plan plot polish post prepare print proceed profile proofread propose publish pull push put \
    re read rebase rebuild redo refactor release remove rename repeat replace reply report reproduce rerun research resolve \
    respond restart restore resume retry revert review revise rewrite roll run scan schedule search send set share ship \
    shorten show simplify solve sort split start stop suggest sum summarise summarize take tell test tidy trace translate \
    triage try turn undo update upgrade upload use validate verify write";
/// Soon after one of the verbs, these show that it was a noun or an idiom: "review complete", "take care".
pub const NO_COMMAND: &str = "fails passes done ready complete not care forward";
pub const PREPOSITIONS: &str = "to with for from by of at on in about like as than via against without into over under \
    behind between after before since until once when unless except besides including";
/// Right before a name, these too make it a part of the sentence.
pub const BEFORE_OBJECTS: &str = "and or nor but not then if the a agent bot user member colleague friend maybe asked";
/// A name after one of these verbs is whom it acts on, however much stands between them.
pub const ON_SOMEONE: &str = "ask tell ping invite thank notify remind contact meet welcome mention tag assign call";
/// A name right after any other verb is its object.
pub const WITHOUT_OBJECT: &str =
    "review continue proceed advise confirm retry respond reply investigate merge ship think thoughts ideas";
pub const PARTICLES: &str = "up out down off back";
