"""The table of all menu commands, with the text, shortcut and icon of each."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom_app.views.controls.button import populate_on_show

_Key = QKeySequence.StandardKey
_Role = QAction.MenuRole


@dataclass(frozen=True)
class _CommandSpec:
    text: str
    shortcut: str | QKeySequence.StandardKey = ""
    icon: str | None = None
    checkable: bool = False
    role: QAction.MenuRole = _Role.NoRole  # stops macOS from moving an item by its text


class Command(Enum):
    NEW_CHAT = _CommandSpec("New Chat", _Key.New, "compose")
    EXPORT_CHAT = _CommandSpec("Export Chat…", "Ctrl+Shift+E", "export")
    EXPORT_CHATS = _CommandSpec("Export All Chats…")
    IMPORT_CHATS = _CommandSpec("Import Chats…")
    EXPORT_METRICS = _CommandSpec("Export Measurements…", icon="export")
    EXPORT_DIAGNOSTICS = _CommandSpec("Export Diagnostics…")
    CLOSE = _CommandSpec("Close Window", "Ctrl+W")
    SETTINGS = _CommandSpec("Settings…", "Ctrl+,", role=_Role.PreferencesRole)
    INSTALL_COMMAND = _CommandSpec("Install the thunderloom Command…")
    STOP_AND_QUIT = _CommandSpec("Stop Agent and Quit", "Ctrl+Alt+Q")
    QUIT = _CommandSpec("Quit Thunderloom", "Ctrl+Q", role=_Role.QuitRole)

    UNDO = _CommandSpec("Undo", _Key.Undo, "undo")
    REDO = _CommandSpec("Redo", _Key.Redo, "redo")
    CUT = _CommandSpec("Cut", _Key.Cut)
    COPY = _CommandSpec("Copy", _Key.Copy)
    PASTE = _CommandSpec("Paste", _Key.Paste)
    SELECT_ALL = _CommandSpec("Select All", _Key.SelectAll)

    SHOW_PLACEMENT = _CommandSpec("Placement", "Ctrl+1")
    SHOW_CLUSTER = _CommandSpec("Cluster", "Ctrl+2")
    SHOW_MODELS = _CommandSpec("Models", "Ctrl+3")
    SHOW_PLANNER = _CommandSpec("Planner", "Ctrl+4")
    SHOW_API = _CommandSpec("API", "Ctrl+5")
    SHOW_ACTIVITY = _CommandSpec("Activity", "Ctrl+6")
    SHOW_CHAT = _CommandSpec("Show Chat", "Ctrl+Alt+0", checkable=True)
    FILL_WINDOW = _CommandSpec("Chat Fills the Window", "Ctrl+Shift+0", "expand", checkable=True)
    FOLLOW_ADVICE = _CommandSpec("Follow the Advice")
    COMPARE = _CommandSpec("Compare Plans", "Ctrl+Shift+K", checkable=True)
    PAUSE_PLOTS = _CommandSpec("Pause Plots", "Ctrl+Shift+P", "pause", checkable=True)
    WHOLE_HISTORY = _CommandSpec("Show the Plots' Whole History", "Ctrl+Shift+H", "history")

    AUTO_PLACE = _CommandSpec("Auto-place", "Ctrl+Shift+A")
    SPREAD = _CommandSpec("Spread Over All Macs")
    NEXT_STAGE = _CommandSpec("Select Next Stage", "Ctrl+L")
    SELECT_LAYERS = _CommandSpec("Select Layers…", "Ctrl+Shift+L")
    BOUNDARY_LEFT = _CommandSpec("Move Boundary Left", "Ctrl+[")
    BOUNDARY_RIGHT = _CommandSpec("Move Boundary Right", "Ctrl+]")
    SET_SHARES = _CommandSpec("Set Shares…")
    PIN = _CommandSpec("Pin Layers", "Ctrl+P")
    UNPIN = _CommandSpec("Unpin Layers", "Ctrl+Alt+P")
    PREDICTED_SPEED = _CommandSpec("Predicted Speed…", "Ctrl+Shift+F", "info")
    MEASURE_MACS = _CommandSpec("Measure These Macs")
    COPY_PLAN = _CommandSpec("Copy Plan", "Ctrl+Alt+C", "copy")
    TUNING = _CommandSpec("Advanced…", "Ctrl+Shift+I", "sliders")
    SAVE_PLAN = _CommandSpec("Save Plan…", _Key.Save)
    REVERT = _CommandSpec("Revert to Running Plan")
    APPLY = _CommandSpec("Apply", "Ctrl+Shift+Return")
    USE_IMPROVEMENTS = _CommandSpec("Use Returning Macs and Better Links Unasked", checkable=True)
    STOP_MODEL = _CommandSpec("Stop Model")
    FIND_FASTEST = _CommandSpec("Find the Fastest…", "Ctrl+Shift+T")
    CANCEL_MEASURING = _CommandSpec("Cancel Measuring")
    FORGET_MEASUREMENTS = _CommandSpec("Forget This Model's Measurements…", icon="trash")
    BENCHMARK = _CommandSpec("Benchmark…", "Ctrl+Shift+B", "gauge")

    ADD_MAC = _CommandSpec("Add a Mac…", "Ctrl+Shift+N")
    ADVISE_CABLING = _CommandSpec("Switch Between Present and Advised Cabling")
    SET_UP = _CommandSpec("Set-up Assistant…")
    MEASURE_LINKS = _CommandSpec("Measure Links Again")
    PROFILE = _CommandSpec("Profile Model")
    CANCEL_PROFILE = _CommandSpec("Cancel Profile")
    MEMORY_LIMIT = _CommandSpec("Limit Memory…")
    FREE_MAC = _CommandSpec("Free This Mac…")
    SHARE_MAC = _CommandSpec("Share This Mac Again")
    UNPAIR = _CommandSpec("Unpair…")
    START_AGENT = _CommandSpec("Start Agent")

    FIND_MODEL = _CommandSpec("Find a Model", "Ctrl+Shift+M")
    MODEL_FOLDER = _CommandSpec("Open a Model's Folder…", "Ctrl+Shift+O")
    STORED_MODELS = _CommandSpec("Models on Your Macs")
    ONLY_FITTING = _CommandSpec("Only Models That Fit", checkable=True)
    STORAGE = _CommandSpec("Storage")
    USE_MODEL = _CommandSpec("Use Model", "Ctrl+U")
    DOWNLOAD = _CommandSpec("Download", "Ctrl+D")
    UPDATE_MODEL = _CommandSpec("Update Model")
    DELETE_MODEL = _CommandSpec("Delete Model…", icon="trash")
    PAUSE_DOWNLOADS = _CommandSpec("Pause Downloads")
    RESUME_DOWNLOADS = _CommandSpec("Resume Downloads")
    CANCEL_DOWNLOADS = _CommandSpec("Cancel Downloads…")
    KEEP_WHOLE = _CommandSpec("Keep Second Copies", checkable=True)
    PRUNE = _CommandSpec("Prune Unused Files…")
    HUB_TOKEN = _CommandSpec("Hugging Face Token…")
    FORGET_TOKEN = _CommandSpec("Forget Token")

    OPEN_CLUSTER = _CommandSpec("Open Cluster File…", _Key.Open)
    RAISE_GPU_LIMIT = _CommandSpec("Raise the Simulated GPU Limits", checkable=True)
    SAVE_CLUSTER = _CommandSpec("Save Cluster File…", "Ctrl+Shift+S")

    SEND = _CommandSpec("Send", icon="send")
    STOP_REPLY = _CommandSpec("Stop Reply", "Ctrl+.", "stop")
    REGENERATE = _CommandSpec("Regenerate Reply", "Ctrl+R", "refresh")
    CONTINUE_REPLY = _CommandSpec("Continue Reply", "Ctrl+Shift+R")
    ATTACH = _CommandSpec("Attach Files…", "Ctrl+Shift+U", "attach")
    DELETE_MESSAGE = _CommandSpec("Delete Last Message")
    EDIT_MESSAGE = _CommandSpec("Edit Last Message", "Ctrl+E")
    COPY_REPLY = _CommandSpec("Copy Last Reply", "Ctrl+Shift+C")
    PREVIOUS_VERSION = _CommandSpec("Previous Version", "Ctrl+Alt+[")
    NEXT_VERSION = _CommandSpec("Next Version", "Ctrl+Alt+]")
    CHAT_SETTINGS = _CommandSpec("System Prompt and Sampling…", "Ctrl+I", "sliders")
    HISTORY = _CommandSpec("Chat History", _Key.Find, "history", checkable=True)
    LENGTHEN_CONTEXT = _CommandSpec("Use a Longer Context")
    LEAVE_OUT = _CommandSpec("Leave Out Old Messages")
    INCLUDE_ALL = _CommandSpec("Include Old Messages")
    RENAME_CHAT = _CommandSpec("Rename Chat…")
    PIN_CHAT = _CommandSpec("Pin Chat", checkable=True)
    DELETE_CHAT = _CommandSpec("Delete Chat", icon="trash")
    UNDO_DELETE = _CommandSpec("Undo Delete", "Ctrl+Alt+Z")

    SERVE_API = _CommandSpec("Serve the APIs", checkable=True)
    ALLOW_NETWORK = _CommandSpec("Allow Other Computers", checkable=True)
    API_PORT = _CommandSpec("Change Port…")
    LOAD_ON_DEMAND = _CommandSpec("Load Models on Demand", checkable=True)
    API_ORIGINS = _CommandSpec("Allowed Origins…")
    NEW_KEY = _CommandSpec("New Key…")
    REMOVE_KEY = _CommandSpec("Remove Key")
    COPY_ADDRESS = _CommandSpec("Copy OpenAI Address")
    COPY_KEY = _CommandSpec("Copy Key")

    MINIMISE = _CommandSpec("Minimise", "Ctrl+M")
    ZOOM = _CommandSpec("Zoom")
    RESET_LAYOUT = _CommandSpec("Reset Layout")
    SHOW_WINDOW = _CommandSpec("Main Window", "Ctrl+0")

    MANUAL = _CommandSpec("Thunderloom Manual")
    SHOW_LOGS = _CommandSpec("Show Logs")
    WELCOME = _CommandSpec("Welcome to Thunderloom")
    SELF_TEST = _CommandSpec("Run Self-test…")
    ABOUT = _CommandSpec("About Thunderloom", role=_Role.AboutRole)


class Submenu(Enum):
    """Submenus whose items depend on the state. A view populates each one when it opens."""

    MODEL = "Model"
    STRATEGY = "Parallelism"
    CONTEXT = "Context Size"
    CONCURRENCY = "KV Budget"
    GOAL = "Goal and Best Plans"
    MOVE = "Move Selected Layers To"
    SHARE = "Share Selected Layers With"
    REMOVE = "Leave Out"
    SAVED_PLANS = "Saved Plans"
    SHARING = "Free or Share a Mac"
    TRUSTED_NETWORK = "Trusted Network"
    ROLE = "Role"
    DEVICE = "Run On"
    MAC_SETTINGS = "Advanced Settings"
    DOWNLOAD_TO = "Download To"
    MOVE_STORE = "Move Store"
    READY_MADE = "Ready-made Cluster"
    ADD_SIMULATED = "Add a Simulated Mac"
    REMOVE_SIMULATED = "Remove a Simulated Mac"
    LINK = "Link"
    TOPOLOGY = "Topology"
    BITS = "Precision"
    CHAT_MODEL = "Chat With"
    CHAT_PRESET = "Use Preset"
    DEFAULT_MODEL = "Default Model"
    IDLE_UNLOAD = "Unload Idle Models"
    UNLOAD = "Unload Model"
    AGENT_SETTINGS = "Copy Settings For"
    LATENCY_PLOT = "Latency Plot"
    LINK_PLOT = "Link Plot"


class Commands:
    """The window's QActions and submenus. Views bind their handlers and enable them."""

    def __init__(self, window: QWidget) -> None:
        self._actions = {command: _action(window, command.value) for command in Command}
        self._submenus = {submenu: QMenu(submenu.value, window) for submenu in Submenu}

    def __getitem__(self, command: Command) -> QAction:
        return self._actions[command]

    def bind(self, handlers: dict[Command, Callable[[], object]]) -> None:
        for command, handler in handlers.items():
            self[command].triggered.connect(lambda _=False, run=handler: run())

    def enable(self, conditions: dict[Command, object]) -> None:
        for command, condition in conditions.items():
            self[command].setEnabled(bool(condition))

    def submenu(self, submenu: Submenu) -> QMenu:
        return self._submenus[submenu]

    def bind_menus(self, populators: dict[Submenu, Callable[[QMenu], object]]) -> None:
        for submenu, populate in populators.items():
            populate_on_show(self._submenus[submenu], populate)

    def add_to(self, menu: QMenu, *items: Command | Submenu) -> None:
        menu.addSeparator()
        for item in items:
            if isinstance(item, Command):
                menu.addAction(self[item])
            else:
                menu.addMenu(self._submenus[item]).setMenuRole(_Role.NoRole)


def _action(window: QWidget, spec: _CommandSpec) -> QAction:
    action = QAction(spec.text, window)
    action.setShortcut(QKeySequence(spec.shortcut))
    action.setCheckable(spec.checkable)
    action.setMenuRole(spec.role)
    action.setIconText(spec.text.removesuffix("…"))
    action.setData(spec.icon)
    return action
