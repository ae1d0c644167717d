"""The table of all menu commands, with the text, shortcut and icon of each."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom_app.views.controls.button import refilling

_Key = QKeySequence.StandardKey
_Role = QAction.MenuRole


@dataclass(frozen=True)
class _Entry:
    text: str
    shortcut: str | QKeySequence.StandardKey = ""
    icon: str | None = None
    checkable: bool = False
    role: QAction.MenuRole = _Role.NoRole  # stops macOS from moving an item by its text


class Command(Enum):
    NEW_CHAT = _Entry("New Chat", _Key.New, "compose")
    EXPORT_CHAT = _Entry("Export Chat…", "Ctrl+Shift+E", "export")
    EXPORT_METRICS = _Entry("Export Measurements…", icon="export")
    EXPORT_DIAGNOSTICS = _Entry("Export Diagnostics…")
    CLOSE = _Entry("Close Window", "Ctrl+W")
    SETTINGS = _Entry("Settings…", "Ctrl+,", role=_Role.PreferencesRole)
    INSTALL_COMMAND = _Entry("Install the thunderloom Command…")
    STOP_AND_QUIT = _Entry("Stop Agent and Quit", "Ctrl+Alt+Q")
    QUIT = _Entry("Quit Thunderloom", "Ctrl+Q", role=_Role.QuitRole)

    UNDO = _Entry("Undo", _Key.Undo, "undo")
    REDO = _Entry("Redo", _Key.Redo, "redo")
    CUT = _Entry("Cut", _Key.Cut)
    COPY = _Entry("Copy", _Key.Copy)
    PASTE = _Entry("Paste", _Key.Paste)
    SELECT_ALL = _Entry("Select All", _Key.SelectAll)

    SHOW_PLACEMENT = _Entry("Placement", "Ctrl+1")
    SHOW_CLUSTER = _Entry("Cluster", "Ctrl+2")
    SHOW_MODELS = _Entry("Models", "Ctrl+3")
    SHOW_PLANNER = _Entry("Planner", "Ctrl+4")
    SHOW_API = _Entry("API", "Ctrl+5")
    SHOW_ACTIVITY = _Entry("Activity", "Ctrl+6")
    SHOW_CHAT = _Entry("Show Chat", "Ctrl+Alt+0", checkable=True)
    FOLLOW_ADVICE = _Entry("Follow the Advice")
    PAUSE_PLOTS = _Entry("Pause Plots", "Ctrl+Shift+P", "pause", checkable=True)
    WHOLE_HISTORY = _Entry("Show the Plots' Whole History", "Ctrl+Shift+H", "history")

    AUTO_PLACE = _Entry("Auto-place", "Ctrl+Shift+A")
    NEXT_STAGE = _Entry("Select Next Stage", "Ctrl+L")
    SELECT_LAYERS = _Entry("Select Layers…", "Ctrl+Shift+L")
    BOUNDARY_LEFT = _Entry("Move Boundary Left", "Ctrl+[")
    BOUNDARY_RIGHT = _Entry("Move Boundary Right", "Ctrl+]")
    SET_SHARES = _Entry("Set Shares…")
    PIN = _Entry("Pin Layers", "Ctrl+P")
    UNPIN = _Entry("Unpin Layers", "Ctrl+Alt+P")
    FORECAST = _Entry("Predicted Speed…", "Ctrl+Shift+F", "info")
    MEASURE_MACS = _Entry("Measure These Macs")
    COPY_PLAN = _Entry("Copy Plan", "Ctrl+Alt+C", "copy")
    TUNING = _Entry("Advanced…", "Ctrl+Shift+I", "sliders")
    SAVE_PLAN = _Entry("Save Plan…", _Key.Save)
    REVERT = _Entry("Revert to Running Plan")
    APPLY = _Entry("Apply", "Ctrl+Shift+Return")
    USE_IMPROVEMENTS = _Entry("Use Returning Macs and Better Links Unasked", checkable=True)
    STOP_MODEL = _Entry("Stop Model")
    BENCHMARK = _Entry("Benchmark…", "Ctrl+Shift+B", "gauge")

    ADD_MAC = _Entry("Add a Mac…", "Ctrl+Shift+N")
    ADVISE_CABLING = _Entry("Switch Between Present and Advised Cabling")
    SET_UP = _Entry("Set-up Assistant…")
    MEASURE_LINKS = _Entry("Measure Links Again")
    PROFILE = _Entry("Profile Model")
    CANCEL_PROFILE = _Entry("Cancel Profile")
    MEMORY_LIMIT = _Entry("Limit Memory…")
    FREE_MAC = _Entry("Free This Mac…")
    SHARE_MAC = _Entry("Share This Mac Again")
    UNPAIR = _Entry("Unpair…")
    START_AGENT = _Entry("Start Agent")

    FIND_MODEL = _Entry("Find a Model", "Ctrl+Shift+M")
    MODEL_FOLDER = _Entry("Open a Model's Folder…", "Ctrl+Shift+O")
    STORED_MODELS = _Entry("Models on Your Macs")
    STORAGE = _Entry("Storage")
    USE_MODEL = _Entry("Use Model", "Ctrl+U")
    DOWNLOAD = _Entry("Download", "Ctrl+D")
    DELETE_MODEL = _Entry("Delete Model…", icon="trash")
    PAUSE_DOWNLOADS = _Entry("Pause Downloads")
    RESUME_DOWNLOADS = _Entry("Resume Downloads")
    CANCEL_DOWNLOADS = _Entry("Cancel Downloads…")
    KEEP_WHOLE = _Entry("Keep a Whole Copy", checkable=True)
    HUB_TOKEN = _Entry("Hugging Face Token…")
    FORGET_TOKEN = _Entry("Forget Token")

    OPEN_CLUSTER = _Entry("Open Cluster File…", _Key.Open)
    SAVE_CLUSTER = _Entry("Save Cluster File…", "Ctrl+Shift+S")

    SEND = _Entry("Send", icon="send")
    STOP_REPLY = _Entry("Stop Reply", "Ctrl+.", "stop")
    REGENERATE = _Entry("Regenerate Reply", "Ctrl+R", "refresh")
    EDIT_MESSAGE = _Entry("Edit Last Message", "Ctrl+E")
    COPY_REPLY = _Entry("Copy Last Reply", "Ctrl+Shift+C")
    PREVIOUS_ALTERNATIVE = _Entry("Previous Alternative", "Ctrl+Alt+[")
    NEXT_ALTERNATIVE = _Entry("Next Alternative", "Ctrl+Alt+]")
    CHAT_SETTINGS = _Entry("System Prompt and Sampling…", "Ctrl+I", "sliders")
    HISTORY = _Entry("Chat History", _Key.Find, "history", checkable=True)
    DELETE_CHAT = _Entry("Delete Chat…", icon="trash")

    SERVE_API = _Entry("Serve the APIs", checkable=True)
    ALLOW_NETWORK = _Entry("Allow Other Computers", checkable=True)
    API_PORT = _Entry("Change Port…")
    NEW_KEY = _Entry("New Key…")
    REMOVE_KEY = _Entry("Remove Key")
    COPY_ADDRESS = _Entry("Copy OpenAI Address")
    COPY_KEY = _Entry("Copy Key")

    MINIMISE = _Entry("Minimise", "Ctrl+M")
    ZOOM = _Entry("Zoom")
    RESET_LAYOUT = _Entry("Reset Layout")
    SHOW_WINDOW = _Entry("Main Window", "Ctrl+0")

    SHOW_LOGS = _Entry("Show Logs")
    WELCOME = _Entry("Welcome to Thunderloom")
    SELF_TEST = _Entry("Run Self-test…")
    ABOUT = _Entry("About Thunderloom", role=_Role.AboutRole)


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
    ROLE = "Role"
    DEVICE = "Run On"
    MAC_SETTINGS = "Advanced Settings"
    DOWNLOAD_TO = "Download To"
    MOVE_STORE = "Move Store"
    READY_MADE = "Ready-made Cluster"
    ADD_IMAGINED = "Add an Imagined Mac"
    REMOVE_IMAGINED = "Remove an Imagined Mac"
    LINK = "Link"
    TOPOLOGY = "Topology"
    BITS = "Precision"
    CHAT_MODEL = "Chat With"
    DEFAULT_MODEL = "Default Model"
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

    def fill(self, writers: dict[Submenu, Callable[[QMenu], object]]) -> None:
        for submenu, write in writers.items():
            refilling(self._submenus[submenu], write)

    def add_to(self, menu: QMenu, *items: Command | Submenu) -> None:
        menu.addSeparator()
        for item in items:
            if isinstance(item, Command):
                menu.addAction(self[item])
            else:
                menu.addMenu(self._submenus[item]).setMenuRole(_Role.NoRole)


def _action(window: QWidget, entry: _Entry) -> QAction:
    action = QAction(entry.text, window)
    action.setShortcut(QKeySequence(entry.shortcut))
    action.setCheckable(entry.checkable)
    action.setMenuRole(entry.role)
    action.setIconText(entry.text.removesuffix("…"))
    action.setData(entry.icon)
    return action
