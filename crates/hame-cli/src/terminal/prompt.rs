//! The chat's prompt at a terminal that can be drawn on: what each key does to the editor, completion and history.

use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};

use super::completion::Completion;
use super::editor::Editor;
use super::keyboard::{Keyboard, Timed};
use crate::chat::attachments::dropped_file;
use crate::chat::history::PromptHistory;

pub struct PromptLine {
    pub keyboard: Keyboard,
    pub editor: Editor,
    pub completion: Completion,
    history: PromptHistory,
    /// When the first of the present text was typed.
    began: Instant,
    browsing: Option<Browsing>,
    /// Whether a key has asked for an earlier prompt that may have to be loaded first.
    wants_earlier: bool,
}

/// A walk through the history.
struct Browsing {
    /// What had been typed before it.
    draft: String,
    /// What the entries must hold.
    query: String,
    /// The entries that have been shown, the present one last.
    visited: Vec<usize>,
}

/// What a key asks of the chat.
pub enum Action {
    Redraw,
    Submit(Timed<String>),
    /// Esc.
    Escape,
    /// Ctrl-C.
    Interrupt,
    Clear,
    Suspend,
    /// Ctrl-D.
    End,
    /// The terminal is gone.
    Closed,
}

impl PromptLine {
    pub fn new(keyboard: Keyboard, history: PromptHistory) -> Self {
        Self {
            keyboard,
            editor: Editor::default(),
            completion: Completion::default(),
            history,
            began: Instant::now(),
            browsing: None,
            wants_earlier: false,
        }
    }

    /// Handles the next key. Dropping this loses nothing.
    pub async fn next(&mut self) -> Action {
        if self.wants_earlier {
            self.show_earlier().await;
            self.wants_earlier = false;
            return Action::Redraw;
        }
        let Some((event, at)) = self.keyboard.events.recv().await else { return Action::Closed };
        if self.editor.text().is_empty() {
            self.began = at;
        }
        match event {
            Event::Key(key) => return self.press(key),
            Event::Paste(text) => {
                let text = text.replace("\r\n", "\n").replace('\r', "\n");
                let space = if self.editor.before_cursor().ends_with(|c: char| !c.is_whitespace()) { " " } else { "" };
                self.editor.insert(&dropped_file(&text).map_or(text, |mention| format!("{space}{mention} ")));
                self.completion.close();
            }
            _ => {}
        }
        Action::Redraw
    }

    /// Empties the editor. Up brings the text back.
    pub fn take(&mut self) -> String {
        let text = self.editor.replace(String::new());
        // An answer to a question is not worth recalling.
        if text.trim().chars().nth(1).is_some() {
            self.history.add(&text);
        }
        self.browsing = None;
        self.completion.close();
        text
    }

    /// Up no longer brings this line back.
    pub fn forget(&mut self, line: &str) {
        self.browsing = None;
        self.history.remove(line);
    }

    fn press(&mut self, key: KeyEvent) -> Action {
        use KeyCode::{Char, Down, Enter, Esc, Tab, Up};
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let key = match key.code {
            Char('p') if control => Up.into(),
            Char('n') if control => Down.into(),
            _ => key,
        };
        match key.code {
            Char('c') if control => return Action::Interrupt,
            Char('d') if control && self.editor.text().is_empty() => return Action::End,
            Char('l') if control => return Action::Clear,
            Char('z') if control => return Action::Suspend,
            Char('r') if control => self.ask_for_earlier(self.editor.text().to_lowercase()),
            Esc if self.completion.is_open() => self.completion.close(),
            Esc => return Action::Escape,
            Enter if !key.modifiers.is_empty() => self.editor.insert("\n"),
            Enter if self.completion.has_selection() => self.complete(),
            Enter if self.editor.before_cursor().ends_with('\\') => {
                self.editor.replace_from(self.editor.before_cursor().len() - 1, "\n");
            }
            Enter => return Action::Submit((self.take(), self.began)),
            Tab => self.complete(),
            Up | Down if self.completion.is_open() => self.completion.select(key.code == Down),
            Up | Down if self.editor.edit(key) => {}
            Up => self.ask_for_earlier(String::new()),
            Down => self.show_later(),
            _ => {
                self.editor.edit(key);
                self.completion.update(self.editor.before_cursor());
            }
        }
        Action::Redraw
    }

    fn complete(&mut self) {
        if let Some((start, text)) = self.completion.accept(self.editor.before_cursor()) {
            self.editor.replace_from(start, &text);
        }
        self.completion.close();
    }

    fn ask_for_earlier(&mut self, query: String) {
        let draft = self.editor.text().to_owned();
        self.browsing.get_or_insert(Browsing { draft, query, visited: Vec::new() });
        self.completion.close();
        self.wants_earlier = true;
    }

    async fn show_earlier(&mut self) {
        let Some(browsing) = &mut self.browsing else { return };
        let from = browsing.visited.last().map_or(0, |present| present + 1);
        match self.history.find(from, &browsing.query).await {
            Some(index) => {
                browsing.visited.push(index);
                self.editor.replace(self.history.entry(index).into());
            }
            None if browsing.visited.is_empty() => self.browsing = None,
            None => {}
        }
    }

    fn show_later(&mut self) {
        let Some(mut browsing) = self.browsing.take() else { return };
        browsing.visited.pop();
        match browsing.visited.last() {
            Some(&index) => {
                self.editor.replace(self.history.entry(index).into());
                self.browsing = Some(browsing);
            }
            None => drop(self.editor.replace(browsing.draft)),
        }
    }
}
