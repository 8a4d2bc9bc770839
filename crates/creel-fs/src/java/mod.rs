//! Any file system that the site's own Hadoop client has, with the site's credential providers.

mod jvm;
mod stream;

use std::io::{self, BufReader, BufWriter, Write};

use jni::JNIEnv;
use jni::objects::{JObject, JObjectArray, JValue};

use self::jvm::{Jvm, text_of};
pub use self::jvm::{JvmSettings, end_java_client, needs_java};
use self::stream::{BUFFER_BYTES, JavaStream};
use crate::hdfs::Keytab;
use crate::{Contents, FileStatus, FileSystem, Fill};

const PATH: &str = "Lorg/apache/hadoop/fs/Path;";
const STATUS: &str = "Lorg/apache/hadoop/fs/FileStatus;";
const PERMISSION: &str = "Lorg/apache/hadoop/fs/permission/FsPermission;";
const STRING: &str = "Ljava/lang/String;";

type JavaResult<T> = jni::errors::Result<T>;

/// The JVM starts at the first call.
#[derive(Clone)]
pub struct JavaFiles {
    pub settings: JvmSettings,
    pub scheme: String,
    pub authority: String,
    /// Without one, the client acts with the name and the tokens in the environment.
    pub login: Option<Keytab>,
}

impl JavaFiles {
    fn jvm(&self) -> io::Result<&'static Jvm> {
        Jvm::get(&self.settings, self.login.as_ref())
    }

    /// Gives `work` Hadoop's `FileSystem`, which Hadoop caches, and its `Path`.
    fn at<T>(
        &self,
        path: &str,
        work: impl FnOnce(&mut JNIEnv, &JObject, &JObject) -> JavaResult<T>,
    ) -> io::Result<T> {
        let jvm = self.jvm()?;
        jvm.call(|env| {
            let path = self.path(env, path)?;
            let signature =
                "(Lorg/apache/hadoop/conf/Configuration;)Lorg/apache/hadoop/fs/FileSystem;";
            let files =
                env.call_method(&path, "getFileSystem", signature, &[(&jvm.settings).into()])?;
            work(env, &files.l()?, &path)
        })
    }

    fn path<'a>(&self, env: &mut JNIEnv<'a>, path: &str) -> JavaResult<JObject<'a>> {
        let scheme = env.new_string(&self.scheme)?;
        let authority =
            text_or_null(env, Some(self.authority.as_str()).filter(|it| !it.is_empty()))?;
        let path = env.new_string(if path.is_empty() { "/" } else { path })?;
        let parts = [(&scheme).into(), (&authority).into(), (&path).into()];
        env.new_object("org/apache/hadoop/fs/Path", format!("({STRING}{STRING}{STRING})V"), &parts)
    }

    fn create(&self, path: &str, mode: u32) -> io::Result<JavaStream> {
        let object = self.at(path, |env, files, path| {
            let usual = [path.into()];
            let copies =
                env.call_method(files, "getDefaultReplication", format!("({PATH})S"), &usual)?;
            let block =
                env.call_method(files, "getDefaultBlockSize", format!("({PATH})J"), &usual)?;
            let signature = format!(
                "({PATH}{PERMISSION}ZISJLorg/apache/hadoop/util/Progressable;)\
                 Lorg/apache/hadoop/fs/FSDataOutputStream;"
            );
            let (mode, no_progress) = (permission(env, mode)?, JObject::null());
            let (overwrite, buffer) = (JValue::from(true), JValue::Int(4096));
            let arguments = [
                path.into(),
                (&mode).into(),
                overwrite,
                buffer,
                copies.borrow(),
                block.borrow(),
                (&no_progress).into(),
            ];
            let stream = env.call_method(files, "create", signature, &arguments)?.l()?;
            env.new_global_ref(stream)
        })?;
        Ok(JavaStream { jvm: self.jvm()?, object })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let is_done = self.at(from, |env, files, from| {
            let to = self.path(env, to)?;
            env.call_method(
                files,
                "rename",
                format!("({PATH}{PATH})Z"),
                &[from.into(), (&to).into()],
            )?
            .z()
        })?;
        is_done.then_some(()).ok_or_else(|| io::Error::other(format!("cannot rename {from}")))
    }
}

impl FileSystem for JavaFiles {
    fn status(&self, path: &str) -> io::Result<FileStatus> {
        self.at(path, |env, files, path| {
            let signature = format!("({PATH}){STATUS}");
            let status = env.call_method(files, "getFileStatus", signature, &[path.into()])?.l()?;
            let mode =
                env.call_method(&status, "getPermission", format!("(){PERMISSION}"), &[])?.l()?;
            Ok(FileStatus {
                is_folder: env.call_method(&status, "isDirectory", "()Z", &[])?.z()?,
                modified_ms: env.call_method(&status, "getModificationTime", "()J", &[])?.j()?,
                mode: env.call_method(mode, "toShort", "()S", &[])?.s()?.cast_unsigned().into(),
            })
        })
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        self.at(path, |env, files, path| {
            let signature = format!("({PATH})[{STATUS}");
            let children = env.call_method(files, "listStatus", signature, &[path.into()])?.l()?;
            let children = JObjectArray::from(children);
            let name = |env: &mut JNIEnv, index| {
                let child = env.get_object_array_element(&children, index)?;
                let path = env.call_method(child, "getPath", format!("(){PATH}"), &[])?.l()?;
                text_of(env, &path, "getName")
            };
            (0..env.get_array_length(&children)?)
                .map(|index| env.with_local_frame(8, |env| name(env, index)))
                .collect()
        })
    }

    fn open(&self, path: &str) -> io::Result<Contents> {
        let object = self.at(path, |env, files, path| {
            let signature = format!("({PATH})Lorg/apache/hadoop/fs/FSDataInputStream;");
            let stream = env.call_method(files, "open", signature, &[path.into()])?.l()?;
            env.new_global_ref(stream)
        })?;
        let stream = JavaStream { jvm: self.jvm()?, object };
        Ok(Contents::Stream(Box::new(BufReader::with_capacity(BUFFER_BYTES, stream))))
    }

    fn create_folders(&self, path: &str, mode: u32) -> io::Result<()> {
        self.at(path, |env, files, path| {
            let (signature, mode) = (format!("({PATH}{PERMISSION})Z"), permission(env, mode)?);
            env.call_method(files, "mkdirs", signature, &[path.into(), (&mode).into()]).map(drop)
        })
    }

    fn create_shared_folder(&self, path: &str, mode: u32, group: Option<&str>) -> io::Result<()> {
        self.create_folders(path, mode)?;
        let shared = self.at(path, |env, files, path| {
            let (signature, mode) = (format!("({PATH}{PERMISSION})V"), permission(env, mode)?);
            env.call_method(files, "setPermission", signature, &[path.into(), (&mode).into()])?;
            if group.is_some() {
                let (owner, group) = (JObject::null(), text_or_null(env, group)?);
                let arguments = [path.into(), (&owner).into(), (&group).into()];
                env.call_method(
                    files,
                    "setOwner",
                    format!("({PATH}{STRING}{STRING})V"),
                    &arguments,
                )?;
            }
            Ok(())
        });
        match shared {
            // Some stores have neither modes nor owners.
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(()),
            shared => shared,
        }
    }

    fn write(&self, partial: &str, path: &str, mode: u32, fill: Fill<'_>) -> io::Result<()> {
        let stream = self.create(partial, mode)?;
        let written = {
            let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, &stream);
            fill(&mut buffered).and_then(|()| buffered.flush())
        };
        // An object appears when it is closed, so even a failed one is closed before it is removed.
        written
            .and(stream.close())
            .and_then(|()| self.rename(partial, path))
            .inspect_err(|_| drop(self.remove_file(partial)))
    }

    fn remove_file(&self, path: &str) -> io::Result<()> {
        self.at(path, |env, files, path| {
            env.call_method(files, "delete", format!("({PATH}Z)Z"), &[path.into(), false.into()])
                .map(drop)
        })
    }

    /// Hadoop's interface has no such call.
    fn sync_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}

fn permission<'a>(env: &mut JNIEnv<'a>, mode: u32) -> JavaResult<JObject<'a>> {
    let mode = JValue::Short(mode.try_into().unwrap_or_default());
    env.new_object("org/apache/hadoop/fs/permission/FsPermission", "(S)V", &[mode])
}

fn text_or_null<'a>(env: &mut JNIEnv<'a>, text: Option<&str>) -> JavaResult<JObject<'a>> {
    text.map_or(Ok(JObject::null()), |text| env.new_string(text).map(Into::into))
}
